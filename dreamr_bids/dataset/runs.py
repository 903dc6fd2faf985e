"""Finding the runs of a data set, each once, with the files that belong to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from dreamr_bids.dataset import spaces
from dreamr_bids.dataset.companions import (
    find_confounds,
    find_mask,
    find_outliers,
    find_sidecars,
    read_timing,
)
from dreamr_bids.dataset.entities import BidsFile, Inheritance, Scan, list_files, parse
from dreamr_bids.dataset.files import require
from dreamr_bids.dataset.formats import AROMA, FORMATS, is_regional, kind_of
from dreamr_bids.dataset.layout import SERIES_PIPELINES, Dataset
from dreamr_bids.dataset.selection import Filters, by_scan, passes, read_filters, select_scans
from dreamr_bids.dataset.spaces import describe, domain_of, list_domains
from dreamr_bids.errors import InputError


@dataclass(frozen=True)
class Run:
    """One scan in one space. Times are in seconds."""

    name: str
    subject: str
    session: str | None
    task: str | None
    kind: str  # a name in FORMATS
    files: tuple[Path, ...]  # left and right hemisphere for gifti, else one file
    space: str | None
    tr: float
    start_time: float = 0.0
    mask: Path | None = None
    confounds: Path | None = None  # for time series, XCP-D's motion table
    sidecars: tuple[Path, ...] = ()
    # The rest describes what was done to time series before we got them.
    outliers: Path | None = None
    raw_bold: Path | None = None
    discarded: int | None = None
    mean_fd: float | None = None

    @property
    def regional(self) -> bool:
        """Whether another program has parcellated and denoised it."""
        return is_regional(self.kind)

    @property
    def sources(self) -> tuple[Path, ...]:
        """Every file whose content decides the series (of `raw_bold` only its length does)."""
        paths = (*self.files, self.mask, self.confounds, self.outliers, *self.sidecars)
        return tuple(path for path in paths if path)


@dataclass(frozen=True)
class Query:
    participants: Sequence[str] = ()
    sessions: Sequence[str] = ()
    tasks: Sequence[str] = ()
    space: str | None = None
    atlas: str | None = None
    filter_file: Path | None = None
    denoise: str = "simple"  # `none` needs no confounds, and `ica_aroma` reads other images
    any_space: bool = False  # for work that needs no atlas


@dataclass(frozen=True)
class Found:
    runs: tuple[Run, ...]
    failures: dict[str, str]
    notes: tuple[str, ...]


def find_runs(dataset: Dataset, query: Query) -> Found:
    """List the requested runs. Only the requested participants' folders are walked."""
    filters = read_filters(query.filter_file)
    scans, notes = select_scans(dataset, query.participants, query.sessions, query.tasks, filters)
    signals = _signal_files(dataset, query, scans, filters)
    usable = spaces.in_space(signals, query.space) if query.space else signals
    if dataset.pipeline in SERIES_PIPELINES:
        usable = spaces.of_atlas(usable, query.atlas)
    elif not query.any_space:
        given = bool(query.space or "space" in filters)
        usable = spaces.fitting_atlas(usable, query.atlas, space_given=given)
    domain = spaces.best_domain(usable)
    if others := set(map(domain_of, signals)) - {domain}:
        notes.append(f"Using the runs in {describe(*domain)}, not those in {list_domains(others)}.")

    chosen = by_scan([file for file in usable if domain_of(file) == domain])
    inherited = (Inheritance(dataset.derivatives), Inheritance(dataset.raw))
    runs, failures = [], {}
    for scan, files in scans.items():
        name = min((file.run_name for file in chosen.get(scan, files)), key=len)
        try:
            if scan not in chosen:
                raise InputError(
                    f"It has no data in {describe(*domain)} like the other runs; finish its "
                    "preprocessing, or choose a --space that all runs have."
                )
            best = spaces.best_files(chosen[scan])
            name = best[0].run_name
            mask, confounds = find_mask(best[0], files), find_confounds(best[0], files)
            if confounds is None and not is_regional(domain[0]) and query.denoise != "none":
                raise InputError(
                    "It has no confounds table, so fMRIPrep stopped early or ran at a lower "
                    "level; rerun it with --level full, or pass --denoise none."
                )
            runs.append(_assemble(best, files, mask, confounds, *inherited))
        except InputError as error:
            failures[name] = str(error)
    failures = dict(sorted(failures.items()))
    if not runs:
        name, reason = next(iter(failures.items()))
        raise InputError(f"No run can be used, starting with {name}: {reason}")
    return Found(tuple(sorted(runs, key=lambda run: run.name)), failures, tuple(notes))


def read_run(bold: Path, mask: Path | None, confounds: Path | None) -> Run:
    """Describe a run whose files are in hand. Its sidecars are read from beside `bold`."""
    require(bold)
    file = parse(bold.absolute())
    if not (kind_of(file) and file.get("subject")):
        raise InputError(
            f"{bold.name} is not named as preprocessed BOLD data; pass a file such as "
            "sub-01_task-rest_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz."
        )
    check_same_scan(bold, mask, confounds)
    siblings = [other for other in list_files(file.path.parent) if other.scan == file.scan]
    twins = [f for f in siblings if kind_of(f) == "gifti" and f.run_name == file.run_name]
    best = spaces.best_files(twins) if kind_of(file) == "gifti" else (file,)
    mask, confounds = (path.absolute() if path else None for path in (mask, confounds))
    return _assemble(best, siblings, mask, confounds, Inheritance(None), Inheritance(None))


def check_same_scan(bold: Path, *companions: Path | None) -> None:
    """Refuse a file whose name says that it belongs to another scan."""
    own = dict(parse(bold).scan)
    for path in filter(None, companions):
        if any(own.get(entity, value) != value for entity, value in parse(path).scan):
            raise InputError(
                f"{path.name} belongs to another run; list the files in the order of the runs."
            )


def _signal_files(
    dataset: Dataset, query: Query, scans: dict[Scan, list[BidsFile]], filters: Filters
) -> list[BidsFile]:
    series = dataset.pipeline in SERIES_PIPELINES
    aroma = query.denoise == "ica_aroma" and not series
    kinds = [name for name, each in FORMATS.items() if each.regional == series]
    files = [file for own in scans.values() for file in own if kind_of(file) in kinds]
    files = [file for file in files if (file.get("desc") == AROMA) == aroma]
    if kept := [file for file in files if passes(file, filters)]:
        return kept
    if files:
        lack = f"file that matches {query.filter_file}; loosen the filter"
    elif series:
        lack = "parcellated time series; rerun XCP-D with --atlases, or pass the fMRIPrep folder"
    elif aroma:
        lack = f"desc-{AROMA} images, which --denoise ica_aroma needs; choose another strategy"
    else:
        lack = "preprocessed BOLD data, as after --level minimal; rerun fMRIPrep with --level full"
    raise InputError(f"{dataset.derivatives} has no {lack}.")


def _assemble(
    best: Sequence[BidsFile],
    files: Sequence[BidsFile],
    mask: Path | None,
    confounds: Path | None,
    derived: Inheritance,
    raw: Inheritance,
) -> Run:
    data = best[0]
    series = is_regional(kind_of(data))
    own, of_bold = find_sidecars(data, files)
    inherited = (path for root in (derived, raw) for path in root.find(data, "bold", ".json"))
    timing = read_timing(data.path, own, chain(of_bold, inherited), series=series)
    described = confounds.with_suffix(".json") if confounds and not series else None
    outliers = find_outliers(data, files)
    raw_images = raw.find(data, "bold", ".nii", ".nii.gz") if outliers else []
    run = Run(
        name=data.run_name,
        subject=data.get("subject"),
        session=data.get("session"),
        task=data.get("task"),
        kind=str(kind_of(data)),
        files=tuple(file.path for file in best),
        space=data.space,
        tr=timing.tr,
        start_time=timing.start_time,
        mask=mask,
        confounds=confounds,
        sidecars=timing.sidecars + ((described,) if described and described.exists() else ()),
        outliers=outliers,
        raw_bold=next(iter(raw_images), None),
        discarded=timing.discarded,
        mean_fd=timing.mean_fd,
    )
    for path in run.sources:
        require(path)
    return run
