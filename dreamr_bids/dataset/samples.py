"""The table of samples. Training, explaining and the group level know of labels only through it."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dreamr_bids.dataset.files import digest
from dreamr_bids.dataset.spelling import Spelling
from dreamr_bids.dataset.tables import plain, read_table
from dreamr_bids.errors import InputError

Value = str | float

COLUMNS = ("run", "participant_id", "group", "unit", "target", "onset", "duration")


@dataclass(frozen=True)
class Sample:
    """A whole run, or one event in it. An event without a target is modelled, and not explained."""

    run: str
    participant: str  # without "sub-"
    group: str  # those who share a fold: the participant, or their family or site
    unit: str  # what statistics count once: the group, unless that is as large as a site
    target: Value | None = None
    onset: float | None = None  # seconds; None for a whole run
    duration: float | None = None
    covariates: Mapping[str, Value | None] = field(default_factory=dict)


class SampleTable:
    def __init__(self, rows: Iterable[Sample] = ()) -> None:
        self.rows = tuple(rows)
        self._by_run: dict[str, list[Sample]] = {}
        for row in self.rows:
            self._by_run.setdefault(row.run, []).append(row)

    def of_run(self, run: str) -> list[Sample]:
        """A run that is not listed is unlabelled, and its participant is a group alone."""
        if run in self._by_run:
            return self._by_run[run]
        participant = participant_of(run)
        return [Sample(run, participant, group=participant, unit=participant)]

    @property
    def labelled(self) -> list[Sample]:
        return [row for row in self.rows if row.target is not None]

    def digest(self, run: str) -> str:
        """Changes with the run's target, events or group. Model folders hold it."""
        rows = self.of_run(run)
        whole = next((row.target for row in rows if row.onset is None), None)
        events = [(r.onset, r.duration, r.target) for r in rows if None not in (r.onset, r.target)]
        return digest(whole, events, rows[0].group)

    def write(self, path: Path) -> Path:
        """Any column after `COLUMNS` is a covariate."""
        covariates = list(dict.fromkeys(name for row in self.rows for name in row.covariates))
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            writer.writerow([*COLUMNS, *covariates])
            for row in self.rows:
                known = (row.group, row.unit, row.target, row.onset, row.duration)
                cells = (*known, *map(row.covariates.get, covariates))
                who = (row.run, f"sub-{row.participant}")
                writer.writerow([*who, *("n/a" if cell is None else cell for cell in cells)])
        return path


def read_samples(path: Path, known: Sequence[str] = ()) -> SampleTable:
    """Only `run` and `target` are needed. Targets are spelt as the `known` classes are."""
    table = read_table(path, COLUMNS[:1], literal=known)
    runs, targets = table.column("run"), table.column("target")
    spell = Spelling("target", targets, known)

    def optional(name: str) -> list[str]:
        return table.column(name) if table.find(name) else [""] * len(runs)

    own = set(map(plain, COLUMNS))
    covariates = {
        name: table.column(name) for name in table.header if plain(name) not in {*own, ""}
    }
    columns = (optional(name) for name in ("group", "unit", "onset", "duration"))
    rows = []
    for number, (run, target, group, unit, onset, duration) in enumerate(
        zip(runs, targets, *columns, strict=True)
    ):
        participant = participant_of(run)
        rows.append(
            Sample(
                run,
                participant,
                group or participant,
                unit or group or participant,
                (target if target in known else spell(target)) or None,
                table.number(onset, "onset") if onset else None,
                table.number(duration or "0", "duration") if onset else None,
                {name: cells[number] or None for name, cells in covariates.items()},
            )
        )
    _check_agreement(rows, path)
    return SampleTable(rows)


def _check_agreement(rows: Sequence[Sample], path: Path) -> None:
    """A participant in two groups could be tested on what a classifier learned from them."""
    groups: dict[str, str] = {}
    targets: dict[str, Value | None] = {}
    for row in rows:
        if (group := groups.setdefault(row.participant, row.group)) != row.group:
            raise InputError(
                f"{path} puts sub-{row.participant} in both {group} and {row.group}; give a "
                "participant one group."
            )
        if row.onset is None and (target := targets.setdefault(row.run, row.target)) != row.target:
            raise InputError(
                f"{path} gives {row.run} both {target} and {row.target}; keep one row."
            )


def participant_of(run: str) -> str:
    if not (match := re.search(r"(?:^|_)sub-([^_.]+)", run)):
        raise InputError(f"{run or 'n/a'} is not the name of a run, such as sub-01_task-rest.")
    return match[1]
