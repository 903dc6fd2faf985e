"""The scans that a command selects, each with all the files that were made from it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dreamr_bids.dataset.entities import (
    DERIVED,
    BidsFile,
    Scan,
    functional_files,
    known_entities,
    list_subjects,
)
from dreamr_bids.dataset.files import read_json
from dreamr_bids.dataset.formats import kind_of
from dreamr_bids.dataset.layout import SERIES_PIPELINES, Dataset
from dreamr_bids.errors import InputError

Filters = dict[str, list[Any]]

ANY = "*"
NUMBERED = ("run", "echo", "res")
# How pybids' Query values appear in files that were dumped from Python.
QUERIES: Filters = {"Query.NONE": [None], "Query.ANY": [ANY], "Query.OPTIONAL": [None, ANY]}
SHARED = (".json", "_events.tsv")


def select_scans(
    dataset: Dataset,
    participants: Sequence[str],
    sessions: Sequence[str],
    tasks: Sequence[str],
    filters: Filters,
) -> tuple[dict[Scan, list[BidsFile]], list[str]]:
    """Each scan's files, and notes on what was passed over. An empty selection means all."""
    root, notes = dataset.derivatives, []
    subjects = sorted({label.removeprefix("sub-") for label in participants})
    if absent := [label for label in subjects if not (root / f"sub-{label}").is_dir()]:
        raise InputError(
            f"{root} has no participant {', '.join(absent)}; --participant-label takes labels "
            f"such as {', '.join(list_subjects(root)[:3])}."
        )
    subjects = subjects or list_subjects(root)
    files = [file for subject in subjects for file in functional_files(root, subject)]
    # A sidecar or events table shared by several runs is not a scan of its own.
    scans = {
        scan: own
        for scan, own in by_scan(files).items()
        if any(kind_of(f) or (f.get("task") and not f.path.name.endswith(SHARED)) for f in own)
    }
    if dataset.pipeline in SERIES_PIPELINES and (joined := _concatenations(scans)):
        notes.append(f"Skipping {len(joined)} series that join runs which are also there singly.")
        scans = {scan: own for scan, own in scans.items() if scan not in joined}

    selection = {entity: filters[entity] for entity in filters if entity not in DERIVED}
    wanted = _requested(root, files, "session", "ses", sessions)
    wanted |= _requested(root, files, "task", "task", tasks)
    scans = {
        s: own for s, own in scans.items() if passes(own[0], selection) and passes(own[0], wanted)
    }
    if not scans:
        raise InputError(
            f"No functional run in {root} matches the selection; check --participant-label, "
            "--session-id, --task-id and --bids-filter-file, and that preprocessing finished."
        )
    if empty := sorted(set(subjects) - {own[0].get("subject") for own in scans.values()}):
        notes.append(f"No selected functional run: {', '.join(f'sub-{s}' for s in empty)}.")
    return scans, notes


def by_scan(files: Sequence[BidsFile]) -> dict[Scan, list[BidsFile]]:
    scans = defaultdict(list)
    for file in files:
        scans[file.scan].append(file)
    return dict(scans)


def read_filters(path: Path | None) -> Filters:
    """The `bold` section of a --bids-filter-file, as fMRIPrep reads it."""
    if path is None:
        return {}
    section = read_json(path).get("bold")
    if not isinstance(section, dict):
        raise InputError(
            f'{path} has no "bold" section; write it like {{"bold": {{"task": "rest"}}}}.'
        )
    filters = {}
    for entity, value in section.items():
        if entity in ("datatype", "suffix"):
            continue
        if entity not in known_entities():
            raise InputError(
                f'{path} filters on "{entity}", which is not an entity; use pybids\' full names, '
                "such as session, task, acquisition, direction, run, space, res or desc."
            )
        query = next((QUERIES[name] for name in QUERIES if name in str(value)), None)
        values = query or (value if isinstance(value, list) else [value])
        filters[entity] = [_comparable(entity, each) for each in values]
    return filters


def passes(file: BidsFile, filters: Filters) -> bool:
    found = {entity: _comparable(entity, file.get(entity)) for entity in filters}
    return all(
        value in filters[entity] or (value is not None and ANY in filters[entity])
        for entity, value in found.items()
    )


def _comparable(entity: str, value: Any) -> str | None:
    if value is None:
        return None
    text = str(value).lstrip(".")
    return str(int(text)) if entity in NUMBERED and text.isdecimal() else text


def _requested(
    root: Path, files: Sequence[BidsFile], entity: str, key: str, labels: Sequence[str]
) -> Filters:
    """The filter for --session-id or --task-id, after checking that each label exists."""
    wanted = [label.removeprefix(f"{key}-") for label in labels]
    present = sorted({file.get(entity) for file in files} - {None})
    for label in wanted:
        # One command serves every job of an array, though a participant may lack a session.
        patterns = (f"sub-*/{level}func/*_{key}-{label}_*" for level in ("", "ses-*/"))
        if label not in present and not any(any(root.glob(each)) for each in patterns):
            advice = f"choose from {', '.join(present)}" if present else "leave the option out"
            raise InputError(f"No run has the {entity} {label} of --{entity}-id; {advice}.")
    return {entity: wanted} if wanted else {}


def _concatenations(scans: dict[Scan, list[BidsFile]]) -> set[Scan]:
    """XCP-D names the concatenation of a task's runs by leaving out `run` and `dir`."""
    return {
        shorter
        for scan in scans
        for left_out in (("run",), ("run", "direction"))
        if (shorter := frozenset(item for item in scan if item[0] not in left_out)) != scan
        and shorter in scans
    }
