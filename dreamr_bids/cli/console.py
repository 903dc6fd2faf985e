"""What the command prints about its results."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dreamr_bids.derivatives.glm import other_fits, read_glm
from dreamr_bids.derivatives.names import run_of
from dreamr_bids.derivatives.series import SeriesSidecar
from dreamr_bids.derivatives.store import read_sidecar
from dreamr_bids.models.card import Card

MOST_NOTES = 5


def print_notes(timeseries: Iterable[Path]) -> None:
    sidecars = ((run_of(path), read_sidecar(path, SeriesSidecar)) for path in sorted(timeseries))
    notes = [f"{run}: {note}" for run, sidecar in sidecars if sidecar for note in sidecar.notes]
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
    elif card.guidance and card.guidance.shares:
        print(f"The decision rests on {card.guidance.describe()}.")


def print_explanations(counterfactuals: Iterable[Path], methods: Sequence[str]) -> None:
    from dreamr_bids.derivatives.catalogue import read_explanations  # these load torch
    from dreamr_bids.explain.metrics import Summary

    stored = read_explanations(counterfactuals)
    for method in methods:
        summary = Summary.of(r for e in stored if e.sidecar.method == method for r in e.results)
        print(
            f"{method}: {summary.count} explained, flip rate {summary.flip_rate:.2f}, proximity "
            f"{summary.proximity:.3f}."
            if summary.count
            else f"{method}: nothing to explain."
        )


def print_group(path: Path, card: Card) -> None:
    from dreamr_bids.derivatives.group import read_group  # it loads torch

    summary = read_group(path)
    if not summary.trusted:
        print("The classifier is not known to be above chance, so nothing is flagged.")
    for metric in ("accuracy", "replication", "transfer"):
        rows = [row for row in summary.validation if row.metric == metric and row.value is not None]
        if rows:
            print(f"{metric.capitalize()} in other people: {'; '.join(map(str, rows))}.")
    if card.probe and summary.validation:
        print("These hold only if your classifier was trained on other people.")
    for check in summary.checks:
        if check.predicts:
            print(f"Beware: {check.name} alone predicts {card.predict}.")
    if summary.left_out:
        print(f"{len(summary.left_out)} run(s) were left out; the report says why.")


def print_fits(summaries: Iterable[Path]) -> None:
    for stored in map(read_glm, sorted(summaries)):
        for each in stored.summary.comparisons:
            print(f"{stored.name}: log Bayes factor {each.log_bayes_factor:+.1f}, {each.verdict}.")
        for warning in stored.summary.warnings:
            print(f"{stored.name}: {warning}")
        if others := other_fits(stored):
            print(
                f"{stored.name}: {len(others)} earlier effect map(s) of these runs, such as "
                f"{others[0].stem}, come from other inputs or options; remove any not wanted."
            )


def print_reports(pages: Sequence[str]) -> None:
    if pages:
        more = f", and {len(pages) - 1} more beside it" if pages[1:] else ""
        print(f"Report: {min(pages)}{more}")
