"""Time whole commands on qtab, and one job through each interface. Memory is over all processes."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import nipype
import torch
from running import SHARED, dreamr, lay_out, lay_out_real
from speed import unit_seconds
from tables import print_table

from dreamr_bids.arrays import explain
from dreamr_bids.dataset.labels import read_labels
from dreamr_bids.dataset.layout import locate_dataset
from dreamr_bids.dataset.runs import Query, find_runs
from dreamr_bids.demo.planted import CLASSES, plant
from dreamr_bids.derivatives.catalogue import list_counterfactuals, read_explanations
from dreamr_bids.derivatives.options import Explaining, Resources
from dreamr_bids.derivatives.series import Extraction, read_series
from dreamr_bids.explain.methods import NAMES
from dreamr_bids.models.card import read_card
from dreamr_bids.models.store import load_model
from dreamr_bids.reports.participant import report_participant
from dreamr_bids.signals.atlas import load_atlas
from dreamr_bids.workflows.participant import init_participant_wf

FEW = 16

Timing = tuple[float, float | None]  # seconds, and GB where measured


def timed(work) -> Timing:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started, None


def on_qtab(scratch: Path) -> dict[str, Timing]:
    bids, out = lay_out_real("qtab", scratch / "qtab"), scratch / "out"
    times: dict[str, Timing] = {"`dreamr --help`": dreamr("--help")}
    times["qtab: `participant`, from nothing"] = dreamr(
        bids, out, "participant", "--predict", "sex"
    )
    times["qtab: `group`"] = dreamr(bids, out, "group")

    dataset, folder = locate_dataset(bids), out / "model"
    runs, card = list(find_runs(dataset, Query()).runs[:FEW]), read_card(folder)
    chosen = ("--model", folder, "--participant-label")
    times["One participant with a trained model"] = dreamr(
        bids, scratch / "one", "participant", *chosen, runs[0].subject
    )
    subjects = [run.subject for run in runs]
    times[f"{FEW} participants: command line"] = dreamr(
        bids, scratch / "few", "participant", *chosen, *subjects
    )

    extraction = Extraction(scratch / "nipype", load_atlas(None, runs, dataset))
    explaining = Explaining(read_labels(dataset, runs, predict="sex"))
    workflow = init_participant_wf(
        extraction, explaining, Resources(threads=torch.get_num_threads())
    )
    workflow.inputs.inputnode.runs, workflow.inputs.inputnode.model = runs, str(folder)
    workflow.base_dir = str(scratch)
    nipype.logging.getLogger("nipype.workflow").setLevel("ERROR")
    times[f"{FEW} participants: Nipype, Linear"] = timed(workflow.run)
    stored = read_explanations(list_counterfactuals(extraction.out_dir, subjects[0]))
    times["One participant's report"] = timed(
        lambda: report_participant(
            subjects[0], stored, {}, card, extraction.atlas, extraction.out_dir
        )
    )

    model = load_model(folder, card, torch.device("cpu"))
    scans = [read_series(extraction.path(run)).values for run in runs]
    for method in NAMES:
        times[f"{FEW} scans: Python, `{method}`"] = timed(
            lambda method=method: explain(
                scans, model.ensemble.classifier(None), model.prior, reference=scans, method=method
            )
        )
    return times


def on_simulated(scratch: Path, participants: int, regions: int, frames: int) -> dict[str, Timing]:
    cohort = plant(participants, regions, frames, effect=0.2)
    bids = lay_out(cohort.scans, [CLASSES[n] for n in cohort.labels], scratch / "simulated")
    out, name = scratch / "simulated-out", f"{participants} x {regions} regions x {frames} frames"
    times: dict[str, Timing] = {
        f"{name}: `{level}`": dreamr(bids, out, level, "--preset", "quick")
        for level in ("extract", "train", "participant", "group")
    }
    for folder in (bids, out):
        shutil.rmtree(folder)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--simulated",
        nargs=3,
        type=int,
        action="append",
        metavar=("PARTICIPANTS", "REGIONS", "FRAMES"),
        help="time each level on such a cohort instead, at the quick preset",
    )
    options = parser.parse_args()
    if not (options.simulated or SHARED.is_dir()):
        parser.exit(message=f"Skipped: {SHARED} is absent.\n")
    unit, times = unit_seconds(torch.device("cpu")), {}
    with tempfile.TemporaryDirectory() as scratch:
        for shape in options.simulated or [None]:
            times |= on_simulated(Path(scratch), *shape) if shape else on_qtab(Path(scratch))
    print(f"U = {unit:.4f} s.\n")
    print_table(
        [
            {
                "Work": work,
                "Seconds": f"{taken:.2f}",
                "U": f"{taken / unit:.0f}",
                "Peak GB": f"{peak:.1f}" if peak else "",
            }
            for work, (taken, peak) in times.items()
        ]
    )


if __name__ == "__main__":
    main()
