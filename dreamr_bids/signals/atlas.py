"""From --atlas to an atlas that fits the runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dreamr_bids.dataset.entities import parse
from dreamr_bids.dataset.layout import Dataset
from dreamr_bids.dataset.runs import Run
from dreamr_bids.dataset.spaces import DEFAULT_ATLAS, INDIVIDUAL, describe, reach_of, schaefer_size
from dreamr_bids.errors import InputError
from dreamr_bids.signals.regions import Atlas, read_atlas
from dreamr_bids.signals.schaefer import schaefer_images
from dreamr_bids.signals.series_atlas import atlas_of_series


def load_atlas(spec: str | None, runs: Sequence[Run], dataset: Dataset | None = None) -> Atlas:
    """Load `--atlas`, and refuse it unless it fits the runs."""
    places = sorted({(run.kind, run.space) for run in runs}, key=str)
    if len(places) > 1:
        raise InputError(
            f"The runs are in several spaces ({', '.join(describe(*p) for p in places)}); "
            "choose one with --space."
        )
    [(kind, space)] = places
    if kind == "series":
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
    reach, spec = reach_of(spec), spec or DEFAULT_ATLAS
    if not reach.fits(kind, space):
        raise InputError(
            f"The runs are in {describe(kind, space)}, but {reach}; pass a matching --space, "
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
