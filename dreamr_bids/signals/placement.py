"""Laying an atlas on a run's voxels or vertices, by position and never by array index."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np
from scipy import ndimage, sparse

from dreamr_bids.dataset.files import reading
from dreamr_bids.errors import InputError
from dreamr_bids.signals.images import load_image
from dreamr_bids.signals.labelmaps import LabelMap, read_label_map

FSAVERAGE_VERTICES = (10242, 40962, 163842)


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the regions lie among a run's elements, which are counted in file order."""

    size: int  # all elements of the run
    elements: np.ndarray  # those in some region, ascending
    columns: np.ndarray  # the region of each of those
    operator: sparse.csc_array  # (regions, len(elements)) of ones
    extent: np.ndarray  # each region's size in elements, with any part that lies off the grid

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each element the value of its region, and 0 to the rest."""
        out = np.zeros(self.size, np.float32)
        out[self.elements] = values[self.columns]
        return out


def resample(values: np.ndarray, source: np.ndarray, shape: Any, target: np.ndarray) -> np.ndarray:
    """Nearest-neighbour values on the target grid, flat in NIfTI's order."""
    transform = np.linalg.solve(source, target)
    # Rounding in a header must not decide on which side of a voxel border a centre falls.
    snapped = np.round(transform * 2) / 2
    transform = np.where(np.abs(transform - snapped) < 1e-3, snapped, transform)
    return ndimage.affine_transform(values, transform, output_shape=shape, order=0).ravel(order="F")


def inside_mask(path: Path, shape: Any, affine: np.ndarray) -> np.ndarray:
    """Whether each voxel of a grid lies in a brain mask, flat in NIfTI's order."""
    mask = load_image(path)
    with reading(path):
        brain = (np.asarray(mask.dataobj) > 0).reshape(mask.shape[:3]).astype(np.uint8)
        return resample(brain, mask.affine, shape, affine) > 0


def on_volume(
    images: tuple[Path, ...], indices: tuple[int, ...], shape: Any, affine: np.ndarray
) -> Placement:
    return _on_volume(read_label_map(images), indices, tuple(shape), tuple(affine.ravel()))


@lru_cache(maxsize=8)
def _on_volume(
    labels: LabelMap, indices: tuple[int, ...], shape: tuple[int, ...], numbers: tuple[float, ...]
) -> Placement:
    affine = np.reshape(numbers, (4, 4))
    voxels = np.argwhere(labels.values)
    moved = nb.affines.apply_affine(np.linalg.solve(affine, labels.geometry), voxels)
    within = ((moved >= -0.501) & (moved <= np.subtract(shape, 0.499))).all(axis=1)
    own = labels.values[tuple(voxels.T)]
    share = _count(own[within], indices) / np.maximum(_count(own, indices), 1)
    values = resample(labels.values, labels.geometry, shape, affine)
    return _place(values, indices, _count(values, indices) / np.maximum(share, 1e-9))


def on_grayordinates(images: tuple[Path, ...], indices: tuple[int, ...], axis: Any) -> Placement:
    """Match vertices by structure and number, and voxels by position."""
    labels = read_label_map(images)
    source, values = labels.geometry, np.zeros(len(axis), np.int32)
    for structure, size in axis.nvertices.items():
        if source.nvertices.get(structure, size) != size:
            raise _other_mesh(images, source.nvertices[structure], size)
        ours, theirs = axis.name == structure, (source.name == structure) & source.surface_mask
        surface = np.zeros(size, np.int32)
        surface[source.vertex[theirs]] = labels.values[theirs]
        values[ours] = surface[axis.vertex[ours]]
    if axis.volume_mask.any() and source.volume_mask.any():
        volume = np.zeros(source.volume_shape, np.int32)
        volume[tuple(source.voxel[source.volume_mask].T)] = labels.values[source.volume_mask]
        moved = resample(volume, source.affine, axis.volume_shape, axis.affine)
        voxels = tuple(axis.voxel[axis.volume_mask].T)
        values[axis.volume_mask] = moved.reshape(axis.volume_shape, order="F")[voxels]
    return _place(values, indices, _count(labels.values, indices))


def on_hemispheres(
    images: tuple[Path, ...], indices: tuple[int, ...], sizes: tuple[int, ...]
) -> Placement:
    labels = read_label_map(images)
    halves = np.split(labels.values, labels.geometry[:1])
    for half, size in zip(halves, sizes, strict=True):
        # A coarser fsaverage mesh is the first vertices of a finer one.
        nested = size < len(half) and {size, len(half)} <= set(FSAVERAGE_VERTICES)
        if size != len(half) and not nested:
            raise _other_mesh(images, len(half), size)
    values = np.concatenate([half[:size] for half, size in zip(halves, sizes, strict=True)])
    return _place(values, indices, _count(values, indices))


def columns_of(values: np.ndarray, indices: tuple[int, ...]) -> np.ndarray:
    """The position of each label value in the ascending `indices`, or -1."""
    position = np.searchsorted(indices, values).clip(max=len(indices) - 1)
    return np.where(np.asarray(indices)[position] == values, position, -1)


def _count(values: np.ndarray, indices: tuple[int, ...]) -> np.ndarray:
    return np.bincount(columns_of(values, indices) + 1, minlength=len(indices) + 1)[1:]


def _place(values: np.ndarray, indices: tuple[int, ...], extent: np.ndarray) -> Placement:
    columns = columns_of(values, indices)
    elements = np.flatnonzero(columns >= 0)
    count, columns = len(elements), columns[elements]
    entries = (np.ones(count, np.float32), (columns, np.arange(count)))
    operator = sparse.csc_array(entries, shape=(len(indices), count))
    return Placement(len(values), elements, columns, operator, extent)


def _other_mesh(images: tuple[Path, ...], theirs: int, ours: int) -> InputError:
    return InputError(
        f"{images[0].name} is on a mesh of {theirs} vertices and the run on one of {ours}; "
        "pass an --atlas of the same density."
    )
