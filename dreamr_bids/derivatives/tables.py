"""Tables as text, in which a user's words stay words."""

import csv
import io
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

from dreamr_bids.dataset.files import reading


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def format_matrix(values: np.ndarray, names: Sequence[str]) -> str:
    """A TSV with six decimals, and n/a for NaN."""
    header = io.StringIO()
    csv.writer(header, delimiter="\t", lineterminator="\n").writerow(map(as_text, names))
    row = "\t".join(["%.6f"] * len(names)) + "\n"
    body = (row * len(values)) % tuple(values.ravel().tolist())  # many times faster than pandas
    return header.getvalue() + body.replace("nan", "n/a")


def read_matrix(source: Path | BinaryIO) -> np.ndarray:
    """The numbers that `format_matrix` wrote, as float32."""
    frame = pd.read_csv(source, sep="\t", header=None, skiprows=1, dtype=float)
    return np.ascontiguousarray(frame.to_numpy(), dtype=np.float32)


def format_table(table: pd.DataFrame) -> str:
    """A TSV of words and numbers, with BIDS' spelling of truth values and of what is missing."""

    def cell(value: object) -> object:
        if isinstance(value, bool | np.bool_):
            return "true" if value else "false"
        return as_text(value) if isinstance(value, str) else value

    words = {
        name: column.map(cell) for name, column in table.select_dtypes(exclude="number").items()
    }
    return table.assign(**words).to_csv(
        sep="\t", index=False, na_rep="n/a", float_format="%.6g", lineterminator="\n"
    )


def read_frame(path: Path, words: Collection[str] = ()) -> pd.DataFrame:
    """What `format_table` wrote. The columns in `words` are text, whatever they look like."""
    with reading(path):
        converters = dict.fromkeys(words, from_text)
        return pd.read_csv(
            path, sep="\t", converters=converters, na_values="n/a", keep_default_na=False
        )
