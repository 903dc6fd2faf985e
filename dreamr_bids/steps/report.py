"""From stored explanations to the participants' pages and the methods paragraph."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dreamr_bids.dataset.samples import participant_of
from dreamr_bids.derivatives.catalogue import (
    StoredExplanation,
    list_counterfactuals,
    read_explanations,
)
from dreamr_bids.derivatives.names import page_path, run_of
from dreamr_bids.derivatives.series import SeriesSidecar
from dreamr_bids.derivatives.store import read_sidecar
from dreamr_bids.models.card import Card
from dreamr_bids.reports.citation import CITATION, cite_explanations
from dreamr_bids.reports.participant import report_participant
from dreamr_bids.signals.regions import Atlas
from dreamr_bids.steps.batch import Batch


def report_participants(
    timeseries: Sequence[Path],
    counterfactuals: Sequence[Path],
    card: Card,
    atlas: Atlas,
    out_dir: Path,
) -> Batch:
    """A page has these explanations, and its participant's others by the model in `out_dir`."""
    given: dict[str, list[Path]] = {participant_of(run_of(path)): [] for path in timeseries}
    for path in counterfactuals:
        given.get(participant_of(run_of(path)), []).append(path)
    batch, series, methods = Batch(len(given)), {path.name: path for path in timeseries}, set()
    for subject, own in sorted(given.items()):
        with batch.attempting(page_path(out_dir, subject).name):
            paths = {path.name: path for path in (*list_counterfactuals(out_dir, subject), *own)}
            stored = read_explanations((paths[name] for name in sorted(paths)), card)
            notes = {each.run: _notes(each, series) for each in stored}
            batch.files.append(report_participant(subject, stored, notes, card, atlas, out_dir))
            methods |= {each.sidecar.method for each in stored}
    if methods:
        with batch.attempting(CITATION):
            cite_explanations(out_dir, card, methods)
    return batch


def _notes(stored: StoredExplanation, series: Mapping[str, Path]) -> Sequence[str]:
    """Those of its series, which lies beside it unless it was given."""
    name = Path(stored.sidecar.sources[0]).name
    sidecar = read_sidecar(series.get(name, stored.path.with_name(name)), SeriesSidecar)
    return sidecar.notes if sidecar else ()
