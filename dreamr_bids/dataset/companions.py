"""What goes with a run's data: its mask, its confounds, and its sidecars with their timing.

Files are matched by their entities. Image headers are too often wrong to be asked for the TR.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from dreamr_bids.dataset.entities import BidsFile
from dreamr_bids.dataset.files import read_json
from dreamr_bids.dataset.formats import is_regional, kind_of
from dreamr_bids.errors import InputError

LONGEST_TR = 30.0


def find_mask(data: BidsFile, files: Sequence[BidsFile]) -> Path | None:
    if kind_of(data) != "nifti":
        return None
    alike = [file for file in files if file.space == data.space]
    return _closest(data, alike, desc=("brain",), suffix=("mask",), extension=(".nii", ".nii.gz"))


def find_confounds(data: BidsFile, files: Sequence[BidsFile]) -> Path | None:
    """For time series, XCP-D's motion table."""
    if is_regional(kind_of(data)):
        return _closest(data, files, suffix=("motion",), extension=(".tsv",))
    return _closest(data, files, desc=("confounds",), extension=(".tsv",))


def find_outliers(data: BidsFile, files: Sequence[BidsFile]) -> Path | None:
    return _closest(data, files, suffix=("outliers",), extension=(".tsv",))


def find_sidecars(data: BidsFile, files: Sequence[BidsFile]) -> tuple[list[Path], list[Path]]:
    """The sidecars that describe the data itself, and those of all the scan's BOLD files."""
    sidecars = [f for f in files if f.path.suffix == ".json" and f.get("desc") != "confounds"]
    of_bold = _ranked(data, sidecars, suffix=("bold",))
    if not is_regional(kind_of(data)):
        return of_bold[:1], of_bold
    of_series = _ranked(data, sidecars, suffix=("timeseries",), desc=(data.get("desc"),))
    return of_series[:1] + of_bold[:1], of_bold


def _ranked(data: BidsFile, files: Sequence[BidsFile], **wanted: tuple[str, ...]) -> list[Path]:
    """The files with the wanted entities, those named most like `data` first."""
    matching = [file for file in files if all(file.get(key) in wanted[key] for key in wanted)]
    matching.sort(key=lambda file: len(file.entities.items() ^ data.entities.items()))
    return [file.path for file in matching]


def _closest(data: BidsFile, files: Sequence[BidsFile], **wanted: tuple[str, ...]) -> Path | None:
    return next(iter(_ranked(data, files, **wanted)), None)


@dataclass(frozen=True)
class Timing:
    tr: float
    start_time: float
    discarded: int | None
    mean_fd: float | None
    sidecars: tuple[Path, ...]


def read_timing(data: Path, own: Sequence[Path], others: Iterable[Path], *, series: bool) -> Timing:
    """Read the run's own sidecars, then others until one gives the repetition time."""
    metadata: dict[str, Any] = {}
    used: list[Path] = []
    for path in chain(own, others):
        if path not in used:
            metadata = read_json(path) | metadata
            used.append(path)
        if len(used) >= len(own) and ("RepetitionTime" in metadata or _frequency(metadata)):
            break

    def number(key: str) -> float | None:
        try:
            return float(metadata[key]) if key in metadata else None
        except (TypeError, ValueError):
            raise InputError(
                f"{key} is {metadata[key]!r} in {used[-1]}; write it as a plain number."
            ) from None

    tr = number("RepetitionTime")
    if tr is None and (frequency := _frequency(metadata)):
        tr = round(1 / frequency, 6)
    if tr is None:
        raise InputError(
            f"No sidecar gives the RepetitionTime of {data.name}; add it in seconds to "
            f"{data.name.split('.')[0]}.json, or pass the raw data set as BIDS_DIR."
        )
    if not 0 < tr <= LONGEST_TR:
        raise InputError(f"RepetitionTime is {tr:g} in {used[-1]}; give it in seconds.")
    if series and (cut := number("NumberOfVolumesDiscardedByMotionScrubbing")):
        raise InputError(
            f"{cut:g} frames were cut out of {data.name} at places that are not recorded; "
            "use time series made without scrubbing, or the fMRIPrep folder."
        )
    discarded = number("NumberOfVolumesDiscardedByNonsteadyStatesDetector")
    return Timing(
        tr=tr,
        start_time=number("StartTime") or 0.0,
        discarded=None if discarded is None else int(discarded),
        mean_fd=number("MeanFramewiseDisplacement"),
        sidecars=tuple(used),
    )


def _frequency(metadata: dict[str, Any]) -> float | None:
    """giga_connectome gives a frequency in Hz; others write the word "TR" there."""
    value = metadata.get("SamplingFrequency")
    return value if isinstance(value, int | float) else None
