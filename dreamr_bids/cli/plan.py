"""What a command will work on. Every check here comes before any long work, and writes nothing."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from dreamr_bids.cli.settings import Settings
from dreamr_bids.dataset.labels import Labels, read_labels
from dreamr_bids.dataset.layout import Dataset, locate_dataset
from dreamr_bids.dataset.runs import Query, Run, find_runs
from dreamr_bids.derivatives.description import check_output_folder
from dreamr_bids.derivatives.fit import check_fit
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.errors import InputError
from dreamr_bids.models.card import Card
from dreamr_bids.signals.atlas import load_atlas
from dreamr_bids.signals.headers import check_run


@dataclass(frozen=True)
class Selection:
    """The runs that a command names, and what there is to say about them."""

    dataset: Dataset
    runs: tuple[Run, ...]
    failures: dict[str, str]
    notes: tuple[str, ...]


def select_runs(settings: Settings) -> Selection:
    dataset = locate_dataset(settings.bids_dir, settings.derivatives)
    check_output_folder(settings.output_dir, dataset)
    for folder in filter(None, (settings.output_dir, settings.work_dir)):
        _check_writable(folder)
    query = Query(
        participants=settings.participant_label,
        sessions=settings.session_id,
        tasks=settings.task_id,
        space=settings.space,
        atlas=settings.atlas,
        filter_file=settings.bids_filter_file,
        denoise=settings.denoise or Query.denoise,
        any_space=settings.analysis_level == "glm",
    )
    found = find_runs(dataset, query)
    for run in found.runs:
        check_run(run)
    return Selection(dataset, found.runs, found.failures, found.notes)


def plan_extraction(settings: Settings, card: Card | None) -> tuple[Selection, Extraction]:
    selection = select_runs(settings)
    atlas = load_atlas(settings.atlas, selection.runs, selection.dataset)
    denoise = settings.denoise or Extraction.denoise
    extraction = Extraction(settings.output_dir, atlas, denoise, settings.dummy_scans)
    if card:
        check_fit(card, selection.runs, extraction)
    return replace(selection, notes=selection.notes + atlas.notes), extraction


def label_runs(
    settings: Settings, selection: Selection, card: Card | None
) -> tuple[Selection, Labels]:
    """Read the labels, and keep the runs that are of a wanted class or of none."""
    labels = read_labels(
        selection.dataset,
        selection.runs,
        predict=settings.predict,
        classes=settings.classes,
        group_by=settings.group_by,
        participants_file=settings.participants_file,
        known_classes=card.classes if card else (),
    )
    if settings.epoch_window and labels.source != "events":
        raise InputError(
            f"--epoch-window needs events to be predicted, and {labels.predict} is not a column of "
            "the events; leave it out, or pass --predict trial_type."
        )
    dropped = {*labels.excluded, *labels.failures}
    runs = tuple(run for run in selection.runs if run.name not in dropped)
    if not runs:
        cause = next(iter(labels.failures.values()), "select other participants, or more classes.")
        raise InputError(f"No selected run has a {labels.predict} among the classes: {cause}")
    notes = selection.notes + labels.notes
    if labels.excluded and labels.source != "events":
        notes += (f"Left out, being of another class: {', '.join(labels.excluded)}.",)
    if len(rates := sorted({run.tr for run in runs})) > 1:
        tr = card.repetition_time if card else rates[-1]
        notes += (
            f"The TR is {rates[0]:g} to {rates[-1]:g} s; the models see every run at {tr:g} s.",
        )
    return Selection(selection.dataset, runs, selection.failures | labels.failures, notes), labels


def describe_selection(selection: Selection, extraction: Extraction, labels: Labels | None) -> str:
    runs, atlas = selection.runs, extraction.atlas
    space = f" in {runs[0].space}" if runs[0].space else ""
    lines = [
        f"Found {len(runs)} run(s) of {len({run.subject for run in runs})} participant(s){space} "
        f"under {selection.dataset.derivatives}.",
        f"Atlas {atlas.label}, {len(atlas.names)} regions; "
        f"denoising: {extraction.denoising_of(runs[0])}.",
    ]
    if labels:
        counts = Counter(labels.of_run.values())
        counts.update(event.label for events in labels.events.values() for event in events)
        unit = "events" if labels.source == "events" else "runs"
        lines.append(
            f"Predicting {labels.predict} ({unit}: "
            + ", ".join(f"{counts[name]} {name}" for name in labels.classes)
            + f"), with folds by {labels.group_by or 'participant'}."
        )
    return "\n".join([*lines, *selection.notes])


def _check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"{nearest} is not a folder that you can write to; choose another.")
