"""From runs to stored regional series."""

from collections.abc import Sequence
from pathlib import Path

from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.series import Extraction, out_of_date, series_outputs
from dreamr_bids.derivatives.store import write
from dreamr_bids.errors import InputError
from dreamr_bids.signals.extract import extract_series
from dreamr_bids.steps.batch import Batch


def extract_runs(runs: Sequence[Run], extraction: Extraction, progress: bool = False) -> Batch:
    """Parcellate and denoise the runs that have no up-to-date series. `files` are all of them."""
    batch = Batch(len(runs), progress)
    for run in runs:
        with batch.attempting(run.name):
            if extraction.path(run).resolve() in map(Path.resolve, run.files):
                raise InputError("Its series would replace it; choose another output folder.")
            if not extraction.current(run):
                series = extract_series(
                    run,
                    extraction.atlas,
                    denoise=extraction.denoise,
                    dummy_scans=extraction.dummy_scans,
                )
                write(series_outputs(run, series, extraction), extraction.out_dir)
            batch.files.append(extraction.path(run))
        batch.advance("extracted")
    return batch


def find_series(runs: Sequence[Run], extraction: Extraction) -> Batch:
    """The series that are up to date, and no new ones.

    Any release may have made them, so that a finished study can be summarised after an upgrade.
    """
    batch = Batch(len(runs))
    for run in runs:
        with batch.attempting(run.name):
            if not extraction.current(run, any_release=True):
                raise out_of_date(run.name)
            batch.files.append(extraction.path(run))
    return batch
