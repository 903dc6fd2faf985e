"""Label images: volumes, CIFTI dense labels and GIFTI pairs."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dreamr_bids.dataset.files import reading, require, stamps_of
from dreamr_bids.dataset.spaces import atlas_kind
from dreamr_bids.errors import InputError
from dreamr_bids.signals.images import load_image

BACKGROUND = re.compile(r"\?\?\?|^unknown$|^background|medial.?wall", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Integer labels, 0 outside every region, and the names that the file itself holds."""

    kind: str
    values: np.ndarray
    geometry: Any  # the affine, the CIFTI brain-model axis, or the vertices per hemisphere
    names: dict[int, str]


def read_label_map(paths: tuple[Path, ...]) -> LabelMap:
    for path in paths:
        require(path)
    return _read(paths, tuple(stamps_of(paths)))


@lru_cache(maxsize=2)
def _read(paths: tuple[Path, ...], stamps: tuple[object, ...]) -> LabelMap:
    kind = str(atlas_kind(paths[0]))
    if kind == "gifti":
        return _read_hemispheres(paths)
    image = load_image(paths[0])
    with reading(paths[0]):
        if kind == "cifti":
            names = {key: name for key, (name, _) in image.header.get_axis(0).label[0].items()}
            values = _integers(np.asarray(image.dataobj), 2, paths[0], maps=image.shape[0])
            return LabelMap(kind, values[0], image.header.get_axis(1), names)
        maps = int(np.prod(image.shape[3:]))
        values = _integers(np.asarray(image.dataobj), 3, paths[0], maps=maps)
    return LabelMap(kind, values, image.affine, {})


def _integers(data: np.ndarray, dimensions: int, path: Path, maps: int = 1) -> np.ndarray:
    data = np.nan_to_num(data)
    whole = np.rint(data) if data.dtype.kind == "f" else data
    if maps != 1 or np.abs(whole - data).max() > 0.01:
        raise InputError(
            f"{path} is not one map of whole-number labels; pass a dseg or dlabel atlas, "
            "not a probabilistic or interpolated one."
        )
    return whole.astype(np.int32).reshape(data.shape[:dimensions])


def _read_hemispheres(paths: tuple[Path, ...]) -> LabelMap:
    """Each hemisphere has keys of its own, so the regions are numbered anew, left first."""
    regions: list[tuple[str, str]] = []
    halves = []
    for side, path in zip("LR", paths, strict=True):
        image = load_image(path)
        with reading(path):
            keys = _integers(image.darrays[0].data, 1, path, maps=len(image.darrays))
        table = image.labeltable.get_labels_as_dict()
        if unnamed := sorted(set(np.unique(keys[keys > 0]).tolist()) - set(table)):
            raise InputError(f"{path} has no name for its label {unnamed[0]}; add it to the file.")
        half = np.zeros_like(keys)
        for key, name in table.items():
            if name and not BACKGROUND.search(name) and (inside := keys == key).any():
                regions.append((side, name))
                half[inside] = len(regions)
        halves.append(half)
    shared = len({name for _, name in regions}) < len(regions)
    names = [f"{side}_{name}" if shared else name for side, name in regions]
    sizes = tuple(map(len, halves))
    return LabelMap("gifti", np.concatenate(halves), sizes, dict(enumerate(names, start=1)))
