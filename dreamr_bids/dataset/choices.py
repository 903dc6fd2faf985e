"""What could be predicted: the default for --predict, and the advice when it is wrong."""

import re
from collections.abc import Sequence

from dreamr_bids.dataset.classes import Spelling, is_continuous
from dreamr_bids.dataset.events import find_events, readable_tables
from dreamr_bids.dataset.layout import Dataset
from dreamr_bids.dataset.people import Sheet, header_of, read_sessions
from dreamr_bids.dataset.runs import Run
from dreamr_bids.dataset.tables import plain
from dreamr_bids.errors import InputError

NOT_A_CLASS = re.compile(r"(.*[\s_-])?id|(participant|subject|family|site|session)(id)?", re.I)


def default_column(
    dataset: Dataset, runs: Sequence[Run], people: Sequence[Sheet], group_by: str | None
) -> str:
    if len({run.task for run in runs}) > 1:
        return "task"
    columns = _class_columns(people, group_by)
    if len(columns) == 1:
        return columns[0]
    cause = "Several participants columns" if columns else "No participants column"
    raise InputError(f"{cause} can be the class label; {advise(dataset, runs, people)}.")


def advise(dataset: Dataset, runs: Sequence[Run], people: Sequence[Sheet]) -> str:
    """The remedy for a missing or wrong --predict."""
    sessions = read_sessions(dataset, sorted({run.subject for run in runs}))
    choices = _class_columns(people) + _class_columns(sessions)
    choices += [key for key in ("task", "session") if len({getattr(r, key) for r in runs}) > 1]
    tables = readable_tables(list(find_events(dataset, runs).values()))
    if any(table.find("trial_type") for table in tables):
        choices.append("trial_type")
    if choices:
        return f"pass --predict with one of {', '.join(dict.fromkeys(choices))}"
    return "add a column of classes to participants.tsv, or pass a table with --participants-file"


def _class_columns(sheets: Sequence[Sheet], group_by: str | None = None) -> list[str]:
    """The columns that sort people into a few classes."""
    found = []
    for name in header_of(sheets):
        cells = [c for s in sheets if s.table.find(name) for c in s.table.column(name) if c]
        values = list(map(Spelling(name, cells), cells))
        few = 2 <= len(set(values)) <= max(2, len(values) / 2)
        grouping = name == group_by or NOT_A_CLASS.fullmatch(name)
        if few and not grouping and not is_continuous(name, values) and plain(name) != "age":
            found.append(name)
    return found
