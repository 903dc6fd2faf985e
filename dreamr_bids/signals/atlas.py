"""From --atlas to an atlas that fits the runs."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dreamr_bids.dataset.entities import parse
from dreamr_bids.dataset.files import check_limit
from dreamr_bids.dataset.formats import atlas_kind, is_regional
from dreamr_bids.dataset.layout import Dataset
from dreamr_bids.dataset.runs import Run
from dreamr_bids.dataset.spaces import (
    DEFAULT_ATLAS,
    INDIVIDUAL,
    atlas_domains,
    describe,
    schaefer_size,
)
from dreamr_bids.dataset.spelling import safe_labels
from dreamr_bids.dataset.tables import as_number
from dreamr_bids.errors import InputError
from dreamr_bids.signals.regions import Atlas, join_regions, networks_of, read_atlas
from dreamr_bids.signals.templates import schaefer_images
from dreamr_bids.signals.upstream import region_names


def load_atlas(spec: str | None, runs: Sequence[Run], dataset: Dataset | None = None) -> Atlas:
    """Load `--atlas`, and refuse it unless it fits the runs."""
    domains = sorted({(run.kind, run.space) for run in runs}, key=str)
    if len(domains) > 1:
        raise InputError(
            f"The runs are in several spaces ({', '.join(describe(*p) for p in domains)}); "
            "choose one with --space."
        )
    [(kind, space)] = domains
    if is_regional(kind):
        return atlas_of_series(spec, runs, dataset)
    atlas = atlas_for_space(spec, kind, space)
    if space in INDIVIDUAL and len({run.subject for run in runs}) > 1:
        raise InputError(
            f"{describe(kind, space)} is each participant's own space, which no one atlas fits; "
            "pass a template's name with --space."
        )
    return atlas


def atlas_for_space(spec: str | None, kind: str, space: str | None) -> Atlas:
    """Load `--atlas` for nifti, cifti or gifti images, which need not exist yet."""
    fitted, spec = atlas_domains(spec), spec or DEFAULT_ATLAS
    if not fitted.fits(kind, space):
        raise InputError(
            f"The runs are in {describe(kind, space)}, but {fitted}; pass a matching --space, "
            "or an --atlas made for the runs' space."
        )
    if size := schaefer_size(spec):
        # TemplateFlow installs its tables up front, beside the images that it downloads later.
        [image, *_] = schaefer_images(size, kind, str(space))
        return replace(read_atlas(image), label=f"Schaefer{size}")
    path = Path(spec).absolute()
    atlas = read_atlas(path)
    if parse(path).space is None:
        note = f"{path.name} names no space, and is taken to be in {space or 'that of the runs'}."
        return replace(atlas, notes=(*atlas.notes, note))
    return atlas


def atlas_of_series(spec: str | None, runs: Sequence[Run], dataset: Dataset | None) -> Atlas:
    """The regions of the header, with an image and networks if files that name them are found."""
    own = str(parse(runs[0].files[0]).atlas)
    label, names = safe_labels([own])[own], _commonest_header(runs)
    # giga_connectome numbers the columns that are left, so only the label tells how many belong.
    if names[0] == "0" and (size := re.search(r"Schaefer2018(\d+)Parcels", own)):
        names = tuple(map(str, range(int(size[1]))))
    check_limit("regions", len(names), f"The atlas {label}", "use a coarser one")
    if spec and atlas_kind(Path(spec)):
        atlas = read_atlas(Path(spec).absolute())
        if _in_space(Path(spec), runs[0].space) and (fitted := _fit(atlas, names)):
            return replace(fitted, label=label)
        raise InputError(
            f"The space or the regions of {spec} are not those of the time series; "
            f"pass the atlas that they were made with, or --atlas {own}."
        )
    for path in _files_near(dataset, own, runs[0].space) if dataset else ():
        with suppress(InputError):
            atlas = read_atlas(path) if atlas_kind(path) else join_regions(label, (), path)
            if fitted := _fit(atlas, names):
                return replace(fitted, label=label)
    note = f"No image of the atlas {own} matches the time series, so no brain maps are made."
    return Atlas(label, names, tuple(range(1, len(names) + 1)), networks_of(names), notes=(note,))


def _fit(atlas: Atlas, header: tuple[str, ...]) -> Atlas | None:
    """The atlas under the header's names, if the header is its names, values or positions."""
    if set(header) <= set(atlas.names):
        return atlas
    numbers = tuple(map(as_number, header))
    if numbers in (atlas.indices, tuple(range(len(atlas.names)))):
        return replace(atlas, names=header)
    return None


def _commonest_header(runs: Sequence[Run]) -> tuple[str, ...]:
    headers: Counter[tuple[str, ...]] = Counter()
    errors = []
    for run in runs:
        try:
            headers[tuple(filter(None, region_names(run)))] += 1
        except InputError as error:
            errors.append(error)
    if not headers:
        raise errors[0]
    return max(headers, key=lambda header: (headers[header], len(header)))


def _files_near(dataset: Dataset, label: str, space: str | None) -> list[Path]:
    """An atlas's files in the places where pipelines keep them: images first, then tables."""
    paths = [
        path
        for root in reversed(dataset.roots)
        for folder in ("", "atlases/**/", "sourcedata/atlas*/**/")
        for path in sorted(root.glob(f"{folder}*-{label}_*dseg.*"))
        if parse(path).atlas == label
    ]
    images = [path for path in paths if atlas_kind(path) and _in_space(path, space)]
    return images + [path for path in paths if path.suffix == ".tsv"]


def _in_space(image: Path, space: str | None) -> bool:
    return space is None or parse(image).space in (None, space)
