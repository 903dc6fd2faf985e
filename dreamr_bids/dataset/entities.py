"""BIDS file names: their entities, the scan they belong to, and inheritance."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bids.layout import parse_file_entities
from bids.layout.models import Config, Entity

from dreamr_bids.dataset.files import reading

# What pybids lacks, or reads too narrowly in some of its versions.
PATTERNS = {
    "subject": r"[/_]sub-([^_.]+)",
    "space": r"[/_](?:space|tpl)-([a-zA-Z0-9+]+)",
    "cohort": r"_cohort-([a-zA-Z0-9]+)",
    "segmentation": r"[/_]seg-([a-zA-Z0-9+]+)",
    "statistic": r"_stat-([a-zA-Z0-9]+)",
}
# Entities that tell apart the files made from one scan.
DERIVED = (
    *("space", "cohort", "res", "den", "hemi", "desc", "atlas", "segmentation", "statistic"),
    *("label", "echo", "part", "suffix", "extension"),
)
RELEVANT = re.compile(r"(bold|boldref|mask|timeseries|regressors|motion|outliers|events|hemi-.)\.")

Scan = frozenset[tuple[str, Any]]


@cache
def known_entities() -> dict[str, Entity]:
    stock = Config.load("bids").entities | Config.load("derivatives").entities
    kept = {name: stock[name] for name in stock if name not in ("scans", "fmap", "datatype")}
    return kept | {name: Entity(name, pattern) for name, pattern in PATTERNS.items()}


@dataclass(frozen=True, eq=False)
class BidsFile:
    path: Path
    entities: dict[str, Any]

    def get(self, entity: str) -> Any:
        return self.entities.get(entity)

    @property
    def scan(self) -> Scan:
        """What all files of one acquisition share. Run numbers compare as integers."""
        return frozenset(item for item in self.entities.items() if item[0] not in DERIVED)

    @property
    def space(self) -> str | None:
        """The space, with a cohort spelt `MNIInfant+1` however the name spells it."""
        space, cohort = self.get("space"), self.get("cohort")
        return f"{space}+{cohort}" if space and cohort else space

    @property
    def atlas(self) -> str | None:
        return self.get("atlas") or self.get("segmentation")

    @property
    def run_name(self) -> str:
        parts = self.path.name.split(".")[0].split("_")
        dropped = ("desc-", "hemi-", "atlas-", "seg-", "stat-")
        return "_".join(part for part in parts if "-" in part and not part.startswith(dropped))


def parse(path: Path) -> BidsFile:
    # Only the name counts: a folder above the data set may be called anything.
    found = parse_file_entities(f"/{path.name}", entities=known_entities().values())
    if "run" in found:
        found["run"] = int(found["run"])
    return BidsFile(path, found)


def list_names(folder: Path) -> list[str]:
    """Sorted names in a folder, dangling links included and hidden files not."""
    if not folder.is_dir():
        return []
    with reading(folder), os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if not entry.name.startswith("."))


def list_files(folder: Path) -> list[BidsFile]:
    return [parse(folder / name) for name in list_names(folder) if RELEVANT.search(name)]


def list_subjects(root: Path) -> list[str]:
    return [name[4:] for name in list_names(root) if name.startswith("sub-") and "." not in name]


def functional_files(root: Path, subject: str) -> list[BidsFile]:
    """One participant's functional files in all sessions. No file is opened."""
    home = root / f"sub-{subject}"
    sessions = [home / name for name in list_names(home) if name.startswith("ses-")]
    files = [file for folder in (home, *sessions) for file in list_files(folder / "func")]
    return [file for file in files if file.get("subject") == subject]


class Inheritance:
    """Finds the files of one data set that apply to a scan, listing each folder once."""

    def __init__(self, root: Path | None) -> None:
        self.root = root
        self._list = cache(list_files)

    def find(self, file: BidsFile, suffix: str, *extensions: str) -> list[Path]:
        """The applicable files, the nearest and most specific first."""
        if self.root is None:
            return []
        folders = [self.root, self.root / f"sub-{file.get('subject')}"]
        if file.get("session"):
            folders.append(folders[-1] / f"ses-{file.get('session')}")
        folders.append(folders[-1] / "func")
        scan = file.scan
        return [
            other.path
            for folder in reversed(folders)
            for other in sorted(self._list(folder), key=lambda other: -len(other.scan))
            if other.get("suffix") == suffix
            and other.get("extension") in extensions
            and other.scan <= scan
        ]
