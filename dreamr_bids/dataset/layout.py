"""Which folder holds the derivatives, and which the raw data set."""

import os
from dataclasses import dataclass
from pathlib import Path

from dreamr_bids.dataset.entities import functional_files, list_names, list_subjects
from dreamr_bids.dataset.files import read_json
from dreamr_bids.dataset.formats import is_regional, kind_of
from dreamr_bids.errors import InputError

PIPELINES = {
    "fmriprep": "fmriprep",
    "nibabies": "nibabies",
    "xcp": "xcp_d",
    "giga": "giga_connectome",
}
SERIES_PIPELINES = ("xcp_d", "giga_connectome", "timeseries")
PARTICIPANTS_TO_INSPECT = 20


@dataclass(frozen=True)
class Dataset:
    derivatives: Path
    raw: Path | None
    pipeline: str

    @property
    def roots(self) -> tuple[Path, ...]:
        """Where tables are looked for, in order."""
        return (self.raw, self.derivatives) if self.raw else (self.derivatives,)


def locate_dataset(bids_dir: Path, derivatives: Path | None = None) -> Dataset:
    """Find the derivatives and the raw data set from either of them."""
    given = _folder(bids_dir)
    start = _folder(derivatives) if derivatives else given
    found = _derivatives_under(start)
    if len(found) > 1:
        raise InputError(
            f"{start} holds several sets of derivatives ({', '.join(map(str, found))}); "
            "choose one with --derivatives."
        )
    if not found:
        raise InputError(_what_to_pass(start))
    [(folder, pipeline)] = found.items()
    candidates = [given, *_raw_candidates(folder), *_raw_candidates(folder.resolve())]
    return Dataset(folder, next(filter(_is_raw, candidates), None), pipeline)


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise InputError(f"{path} is not a folder; pass an fMRIPrep or XCP-D output folder.")
    # Links stay unresolved, since the raw data set is found above the link.
    return Path(os.path.normpath(path.absolute()))


def _generator(folder: Path) -> str:
    """The lower-case name of the program that wrote a folder, or nothing."""
    try:
        description = read_json(folder / "dataset_description.json")
        first = description.get("PipelineDescription") or description["GeneratedBy"][0]
        return first["Name"].lower()
    except (InputError, LookupError, TypeError, AttributeError):
        return ""


def _pipeline(folder: Path, *, named_by_user: bool = True) -> str | None:
    subjects, generator = list_subjects(folder), _generator(folder)
    if not subjects:
        return None
    for keyword, pipeline in PIPELINES.items():
        if keyword in generator:
            return pipeline
    # Our own outputs are named like XCP-D's, and so may another program's be.
    if "dreamr" in generator or (generator and not named_by_user):
        return None
    for subject in subjects[:PARTICIPANTS_TO_INSPECT]:
        if kinds := set(map(kind_of, functional_files(folder, subject))) - {None}:
            return "timeseries" if all(map(is_regional, kinds)) else "fmriprep"
    return None


def _derivatives_under(start: Path) -> dict[Path, str]:
    if pipeline := _pipeline(start):
        return {start: pipeline}
    parent = start / "derivatives" if (start / "derivatives").is_dir() else start
    children = [parent / name for name in list_names(parent) if not name.startswith("sub-")]
    # fMRIPrep before 21 wrote into a folder of its own name inside the one it was given.
    folders = [parent, *children, *(child / "fmriprep" for child in children)]
    folders = [path for path in folders if os.access(path, os.R_OK | os.X_OK)]
    return {path: name for path in folders if (name := _pipeline(path, named_by_user=False))}


def _raw_candidates(folder: Path) -> list[Path]:
    above = [path.parent for path in (folder, *folder.parents[:2]) if path.name == "derivatives"]
    return [*above, folder / "sourcedata" / "raw"]


def _is_raw(folder: Path) -> bool:
    has_content = (folder / "participants.tsv").exists() or bool(list_subjects(folder))
    return has_content and not _pipeline(folder)


def _what_to_pass(folder: Path) -> str:
    if folder.name.startswith("sub-"):
        return (
            f"{folder} is one participant's folder; pass {folder.parent} "
            f"with --participant-label {folder.name[4:]}."
        )
    if "dreamr" in _generator(folder):
        return f"{folder} is an output of dreamr; pass the fMRIPrep or XCP-D folder first."
    if _is_raw(folder):
        return (
            f"{folder} looks like a raw data set with no fMRIPrep or XCP-D output under "
            "derivatives/; run fMRIPrep first, or name its output with --derivatives."
        )
    return (
        f"{folder} has no sub-* folders with preprocessed data; pass an fMRIPrep or XCP-D "
        "output folder, or a raw data set with one under derivatives/."
    )
