"""Regional series as XCP-D and giga_connectome write them: a column for each region."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from dreamr_bids.dataset.files import LIMITS, reading
from dreamr_bids.dataset.tables import as_number
from dreamr_bids.errors import InputError


def sizes(path: Path) -> dict[str, int]:
    found = {"regions": len(read_header(path))}
    with reading(path), path.open("rb") as file:
        # A cell takes two bytes at least, so the lines of a smaller file need no counting.
        if path.stat().st_size > 2 * found["regions"] * LIMITS["frames"]:
            found["frames"] = sum(1 for _ in file) - 1
    return found


def read_header(path: Path) -> tuple[str, ...]:
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        names = [name.strip() for name in next(csv.reader(file, delimiter="\t"), [])]
    if len(names) < 2 or any("." in name and as_number(name) is not None for name in names):
        raise InputError(
            f"{path} does not start with a row of tab-separated region names; "
            "restore the file as its pipeline wrote it."
        )
    return tuple(names)


def read_values(path: Path) -> np.ndarray:
    return read_numbers(path).to_numpy(float)


def read_numbers(path: Path) -> pd.DataFrame:
    """A machine-written table of numbers, with NaN for n/a."""
    with reading(path):
        table = pd.read_csv(path, sep="\t", dtype=float)
        # pandas would shift the columns, taking the first for row names.
        if not isinstance(table.index, pd.RangeIndex):
            raise ValueError("its rows are longer than its header")
    return table
