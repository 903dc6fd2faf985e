"""Regional means of an image, a few frames at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dreamr_bids.dataset.files import reading
from dreamr_bids.dataset.runs import Run
from dreamr_bids.errors import InputError
from dreamr_bids.signals.headers import gifti_shape
from dreamr_bids.signals.images import BLOCK_BYTES, load_image, load_volumes, stream_volumes
from dreamr_bids.signals.placement import (
    Placement,
    inside_mask,
    on_grayordinates,
    on_hemispheres,
    on_volume,
)
from dreamr_bids.signals.regions import Atlas


@dataclass(frozen=True, eq=False)
class Parcellated:
    means: np.ndarray  # (frames, regions); 0 where no element is valid
    coverage: np.ndarray  # the share of each region that is valid
    header_tr: float | None


def parcellate(run: Run, atlas: Atlas) -> Parcellated:
    """Average each region's valid elements: inside the mask, finite and not constant."""
    return {"nifti": _volume, "cifti": _grayordinates, "gifti": _hemispheres}[run.kind](run, atlas)


def _totals(
    blocks: Iterable[np.ndarray], operator: sparse.csc_array, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Regional sums (frames, regions) and counts of the valid elements, in one pass.

    Which elements vary is known only at the end. Summing the change since the first frame makes
    the others add nothing meanwhile, and keeps the baseline from using up float32's digits.
    """
    sums, first = [], None
    for block in blocks:
        if first is None:
            finite = np.isfinite(block[0])
            first, varies = np.where(finite, block[0], 0), np.zeros(len(finite), bool)
        if (np.isfinite(block) != finite).any():
            raise InputError(
                f"{path} has NaN or infinite values in some frames only; preprocess the run again."
            )
        change = np.subtract(block, first, dtype=np.float32)
        if not finite.all():
            change[:, ~finite] = 0
        varies |= (change != 0).any(axis=0)
        sums.append((operator @ change.T).T)
    if first is None:
        raise InputError(f"{path} has no frames; preprocess the run again.")
    baseline = operator @ (first * varies).astype(float)
    return np.concatenate(sums) + baseline, operator @ varies.astype(float)


def _finish(parts: Iterable[Any], placement: Placement, tr: float | None) -> Parcellated:
    sums, counts = 0.0, np.zeros(len(placement.extent))
    for own_sums, own_counts in parts:
        sums, counts = sums + own_sums, counts + own_counts
    coverage = np.minimum(counts / np.maximum(placement.extent, 1), 1)
    return Parcellated(sums / np.maximum(counts, 1), coverage, tr)


def _volume(run: Run, atlas: Atlas) -> Parcellated:
    [path] = run.files
    image = load_volumes(path)
    with reading(path):
        placement = on_volume(atlas.images, atlas.indices, image.shape[:3], image.affine)
    voxels, operator = placement.elements, placement.operator
    if run.mask:
        inside = inside_mask(run.mask, image.shape[:3], image.affine)[voxels]
        voxels, operator = voxels[inside], operator[:, inside]
    with reading(path):
        sums, counts = _totals(stream_volumes(path, image.dataobj, voxels), operator, path)
    sums = sums * image.dataobj.slope + counts * image.dataobj.inter
    seconds = {"msec": 1e-3, "usec": 1e-6}.get(image.header.get_xyzt_units()[1], 1)
    return _finish([(sums, counts)], placement, float(image.header.get_zooms()[3]) * seconds)


def _grayordinates(run: Run, atlas: Atlas) -> Parcellated:
    [path] = run.files
    image = load_image(path)

    # CIFTI stores one grayordinate's whole series after another, so it is cut that way.
    def parts() -> Iterator[Any]:
        step = max(1, BLOCK_BYTES // (4 * image.shape[0]))
        for start in range(0, placement.size, step):
            own = slice(*np.searchsorted(placement.elements, [start, start + step]))
            block = image.dataobj[:, start : start + step][:, placement.elements[own] - start]
            yield _totals([block], placement.operator[:, own], path)

    with reading(path):
        placement = on_grayordinates(atlas.images, atlas.indices, image.header.get_axis(1))
        return _finish(parts(), placement, float(image.header.get_axis(0).step))


def _hemispheres(run: Run, atlas: Atlas) -> Parcellated:
    sizes = tuple(gifti_shape(path)[1] for path in run.files)
    placement = on_hemispheres(atlas.images, atlas.indices, sizes)
    parts = []
    for path, start, size in zip(run.files, (0, sizes[0]), sizes, strict=True):
        own = slice(*np.searchsorted(placement.elements, [start, start + size]))
        vertices = placement.elements[own] - start
        with reading(path):
            blocks = (a.data.reshape(size, -1)[vertices].T for a in load_image(path).darrays)
            parts.append(_totals(blocks, placement.operator[:, own], path))
    left, right = (len(sums) for sums, _ in parts)
    if left != right:
        raise InputError(
            f"The left hemisphere has {left} frames and the right {right}; preprocess it again."
        )
    return _finish(parts, placement, None)
