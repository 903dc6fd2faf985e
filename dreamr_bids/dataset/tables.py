"""Small tables, as people and spreadsheets save them."""

import csv
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from dreamr_bids.dataset.files import reading
from dreamr_bids.errors import InputError

MISSING = ("", "n/a", "na", "nan", "null", "#n/a", "<na>", "-", "?", ".")


@dataclass(frozen=True)
class Table:
    """Text cells without surrounding space; a missing value is the empty string."""

    path: Path
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]

    def find(self, *names: str) -> str | None:
        """The header's spelling of the first of `names` that it has."""
        for name in names:
            if name in self.header:
                return name
            if alike := [column for column in self.header if plain(column) == plain(name)]:
                return alike[0]
        return None

    def column(self, *names: str) -> list[str]:
        name = self.find(*names)
        if name is None:
            raise InputError(
                f"{self.path} has no column {names[0]}, only "
                f"{', '.join(filter(None, self.header))}; add it or correct the name."
            )
        if self.header.count(name) > 1:
            raise InputError(f"{self.path} has two columns called {name}; rename one.")
        position = self.header.index(name)
        return [row[position] for row in self.rows]

    def number(self, cell: str, column: str) -> float:
        if (value := as_number(cell)) is None:
            raise InputError(
                f"{self.path} has {cell or 'n/a'!r} under {column}; write a plain number with a "
                "decimal point."
            )
        return value


def as_number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    # Python reads 1_2 as twelve.
    return value if math.isfinite(value) and "_" not in text else None


def plain(name: str) -> str:
    """A column name without the differences of case and punctuation."""
    return re.sub(r"[\s_-]", "", name.casefold())


def read_table(path: Path, keys: Sequence[str], literal: Collection[str] = ()) -> Table:
    """Read the table whose header is the first line that has one of the columns `keys`.

    The `literal` cells are values, though they may look like a missing one.
    """
    missing = set(MISSING) - {cell.casefold() for cell in literal}
    with reading(path):
        lines = [f"{line}\n" for line in path.read_text(encoding="utf-8-sig").split("\n")]
        start, delimiter = _find_header(path, lines, keys)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        header = tuple(map(_tidy, next(reader)))
        rows, end = [], start + reader.line_num
        for cells in reader:
            row, line, end = tuple(map(_tidy, cells)), end + 1, start + reader.line_num
            # A quoted cell may span lines, but not so many separators that it swallowed a row.
            if end > line and any(cell.count(delimiter) >= len(header) - 1 for cell in cells):
                raise InputError(f"{path} has a quote on line {line} that is not closed; close it.")
            if any(row[len(header) :]):
                raise InputError(
                    f"{path} has more cells on line {line} than in its header; "
                    "remove the extra separator."
                )
            if any(row) and row != header:
                row += ("",) * len(header)
                rows.append(tuple("" if c.casefold() in missing else c for c in row[: len(header)]))
    return Table(path, header, tuple(rows))


def _tidy(cell: str) -> str:
    return " ".join(re.sub("[\0\u200b\ufeff]", "", cell).split())


def _find_header(path: Path, lines: Sequence[str], keys: Sequence[str]) -> tuple[int, str]:
    wanted = set(map(plain, keys))
    for number, line in enumerate(lines):
        for delimiter in "\t,;":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if wanted & set(map(plain, cells)):
                return number, delimiter
    raise InputError(
        f"{path} has no header with the column {keys[0]}; add one, and separate the columns "
        "with tabs, commas or semicolons."
    )
