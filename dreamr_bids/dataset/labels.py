"""From a data set's own tables to the table of samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dreamr_bids.dataset.columns import Column, default_column, read_source
from dreamr_bids.dataset.events import Event
from dreamr_bids.dataset.files import check_limit
from dreamr_bids.dataset.groups import assign_groups, assign_units
from dreamr_bids.dataset.layout import Dataset
from dreamr_bids.dataset.participants import ID_COLUMNS, read_covariates, read_participants
from dreamr_bids.dataset.runs import Run
from dreamr_bids.dataset.samples import FAMILY, Sample, SampleTable
from dreamr_bids.dataset.spelling import Spelling, is_continuous
from dreamr_bids.dataset.tables import plain
from dreamr_bids.errors import InputError


@dataclass(frozen=True)
class Labels:
    """What the tables say of each run, event and participant, and what there is to tell."""

    predict: str
    source: str  # participants, sessions, task, session or events
    classes: tuple[str, ...]
    of_run: dict[str, str]
    events: dict[str, tuple[Event, ...]]
    group_by: str | None
    group_of: dict[str, str]
    excluded: tuple[str, ...]
    failures: dict[str, str]
    notes: tuple[str, ...]
    other_events: dict[str, tuple[Event, ...]] = field(default_factory=dict)  # of no class
    unit_of: dict[str, str] = field(default_factory=dict)  # for those whose group is no unit
    covariates: dict[str, dict[str, str]] = field(default_factory=dict)  # by name, then by run

    def samples(self, runs: Iterable[Run]) -> SampleTable:
        """A row for each of the runs' events, or for the run itself where it has none."""
        rows = []
        for run in runs:
            group = self.group_of.get(run.subject, run.subject)
            whole = Sample(
                run.name,
                run.subject,
                group,
                self.unit_of.get(run.subject, group),
                self.of_run.get(run.name),
                covariates={name: own.get(run.name) for name, own in self.covariates.items()},
            )
            events = [(event, event.label) for event in self.events.get(run.name, ())]
            others = [(event, None) for event in self.other_events.get(run.name, ())]
            rows += [
                replace(whole, target=target, onset=event.onset, duration=event.duration)
                for event, target in (*events, *others)
            ] or [whole]
        return SampleTable(rows)


def read_labels(
    dataset: Dataset,
    runs: Sequence[Run],
    *,
    predict: str | None,
    classes: Sequence[str] = (),
    group_by: str | None = None,
    participants_file: Path | None = None,
    known_classes: Sequence[str] = (),
) -> Labels:
    """Label the runs. With a trained model's `known_classes`, labels are optional."""
    people, notes = read_participants(dataset, participants_file)
    group_by, group_of = assign_groups(people, runs, group_by, notes, required=not known_classes)
    predict = predict or default_column(dataset, runs, people, group_by)
    if plain(predict) in map(plain, (*ID_COLUMNS, group_by or FAMILY)):
        raise InputError(
            f"{predict} decides the folds, so it cannot also be predicted; "
            "choose another column for --predict."
        )
    column = read_source(dataset, runs, people, predict, known_classes)
    kept = tuple(known_classes) or _choose_classes(column, classes)
    wanted = set(kept) & set(map(column.spell, classes or kept))

    of_run = {name: value for name, value in column.of_run.items() if value in wanted}
    events = {
        name: chosen
        for name, own in column.events.items()
        if (chosen := tuple(event for event in own if event.label in wanted))
    }
    excluded = sorted({*column.of_run, *column.events} - {*of_run, *events})
    if isinstance(column.spell, Spelling) and column.spell.merged:
        pairs = (f"{old} as {new}" for old, new in column.spell.merged.items())
        notes.append(f"Reading {column.name}: {', '.join(pairs)}.")
    if column.source == "events" and excluded:
        notes.append(f"No {column.name} event of these classes: {', '.join(excluded)}.")
    if column.source != "events" and (unlabelled := _unlabelled(runs, column.of_run)):
        notes.append(f"No {column.name}, so explained but not trained on: {unlabelled}.")
    covariates = read_covariates(people, runs, notes)
    return Labels(
        predict=column.name,
        source=column.source,
        classes=kept,
        of_run=of_run,
        events=events,
        group_by=group_by,
        group_of=group_of,
        unit_of=assign_units(people, group_by, group_of),
        covariates=covariates,
        excluded=tuple(excluded),
        failures=column.failures,
        notes=tuple(notes),
        other_events={
            name: tuple(event for event in column.events[name] if event.label not in wanted)
            for name in events
        },
    )


def _unlabelled(runs: Sequence[Run], of_run: dict[str, str]) -> str:
    labelled = {run.subject for run in runs if run.name in of_run}
    names = (
        run.name if run.subject in labelled else f"sub-{run.subject}"
        for run in runs
        if run.name not in of_run
    )
    return ", ".join(dict.fromkeys(names))


def _choose_classes(column: Column, wanted: Sequence[str]) -> tuple[str, ...]:
    labels = {event.label for events in column.events.values() for event in events}
    present = sorted(labels | set(column.of_run.values()))
    if not present and column.failures:
        run, reason = next(iter(column.failures.items()))
        raise InputError(f"No run has usable events, starting with {run}: {reason}")
    if not present:
        raise InputError(
            f"No run has a value for {column.name}; fill it in, and check that the IDs in the "
            "table are those of the sub-* folders."
        )
    if not wanted and is_continuous(column.name, column.values):
        raise InputError(
            f"{column.name} looks continuous ({len(set(column.values))} different numbers); add a "
            "column that bins it into classes, or list the values to use with --classes."
        )
    kept = sorted(set(map(column.spell, wanted))) or present
    check_limit("classes", len(kept), column.name, "name those to use with --classes")
    if unknown := [name for name in kept if name not in present]:
        raise InputError(
            f"No run has the {column.name} {', '.join(unknown)} of --classes; "
            f"choose from {', '.join(present)}."
        )
    if len(kept) < 2:
        raise InputError(
            f"{column.name} has only the class {kept[0]} here, and a classifier needs two; "
            "widen the selection or --classes, or predict something else."
        )
    return tuple(kept)
