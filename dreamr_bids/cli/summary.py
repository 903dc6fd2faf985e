"""What the command prints about its results."""

from collections.abc import Sequence
from pathlib import Path

from dreamr_bids.dataset.outputs import page_path
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.records import explanations_of
from dreamr_bids.derivatives.series import Extraction, current_sidecar
from dreamr_bids.explain.tally import Tally
from dreamr_bids.models.card import Card

MOST_NOTES = 5


def print_notes(runs: Sequence[Run], extraction: Extraction) -> None:
    sidecars = ((run, current_sidecar(run, extraction)) for run in runs)
    notes = [f"{run.name}: {note}" for run, own in sidecars if own for note in own["Notes"]]
    for note in notes[:MOST_NOTES]:
        print(note)
    if len(notes) > MOST_NOTES:
        print(f"{len(notes) - MOST_NOTES} more such notes are in the series' sidecars.")


def print_accuracy(card: Card, where: str = "") -> None:
    accuracy = card.held_out_accuracy
    if card.probe:
        print(f"Balanced accuracy{where}: {accuracy}; held out only if it never saw these scans.")
    else:
        print(f"Held-out balanced accuracy{where}: {accuracy}.")
    if not accuracy.above_chance:
        print(
            "This is not clearly above chance, so its explanations say nothing about the classes."
        )


def print_explanations(
    runs: Sequence[Run], card: Card, methods: Sequence[str], out_dir: Path
) -> None:
    stored = explanations_of(runs, card, out_dir)
    for method in methods:
        results = [r for each in stored if each.sidecar["Method"] == method for r in each.results]
        print(f"{method}: {Tally.of(results) if results else 'nothing to explain'}.")
    print_reports(runs, out_dir)


def print_reports(runs: Sequence[Run], out_dir: Path) -> None:
    subjects = sorted({run.subject for run in runs})
    pages = [page for s in subjects if (page := page_path(out_dir, s)).exists()]
    if pages:
        print(
            f"Report: {pages[0]}" + (f", and {len(pages) - 1} more beside it" if pages[1:] else "")
        )
