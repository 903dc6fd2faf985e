"""Every voxel's or vertex's series in percent signal change, and maps back on the same grid.

Elements are counted in file order, with the left hemisphere's vertices before the right's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from dreamr_bids.dataset.files import reading
from dreamr_bids.dataset.runs import Run
from dreamr_bids.errors import InputError
from dreamr_bids.signals.headers import gifti_shape, sizes_of
from dreamr_bids.signals.images import (
    Images,
    hemisphere_images,
    load_image,
    load_volumes,
    scalar_header,
    scalar_image,
    stream_volumes,
    volume_image,
)
from dreamr_bids.signals.meshes import CORTEX, read_mesh
from dreamr_bids.signals.placement import inside_mask

LEAST_SNR = 2  # mean over standard deviation; below it, a percentage of the mean says nothing


@dataclass(frozen=True, eq=False)
class Surface:
    points: np.ndarray  # (vertices, 3)
    faces: np.ndarray  # (any, 3) vertex numbers
    elements: np.ndarray  # (vertices,), each one's element, or -1


@dataclass(frozen=True, eq=False)
class Grid:
    voxels: np.ndarray  # (elements, 3) indices; -1 for a vertex
    affine: Any  # None without voxels
    surfaces: tuple[Surface, ...]  # left and right, or none
    header: Any  # of the first run, unless that is GIFTI

    def images(self, values: np.ndarray, name: str) -> Images:
        """Images of one value for each element."""
        values = values.astype(np.float32)
        if not self.surfaces:
            return volume_image(values, self.header)
        if self.header is not None:
            return scalar_image(values, scalar_header(name, self.header.get_axis(1)))
        return hemisphere_images(values[surface.elements] for surface in self.surfaces)


@dataclass(frozen=True, eq=False)
class Dense:
    grid: Grid
    elements: np.ndarray  # those with signal in every run, ascending
    series: list[np.ndarray]  # for each run, float32 (frames, len(elements))
    baseline: np.ndarray  # their mean signal in the first run
    left_out: int  # elements inside the masks that have no usable signal

    def spread(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """One value for every element of the grid."""
        everywhere = np.full(len(self.grid.voxels), fill, float)
        everywhere[self.elements] = values
        return everywhere


def count_frames(run: Run) -> int:
    return sizes_of(run.kind, run.files[0])["frames"]


def check_one_grid(runs: Sequence[Run]) -> None:
    """Refuse runs whose elements are not the same places."""

    def geometry(run: Run) -> np.ndarray:
        if run.kind == "gifti":
            return np.array([gifti_shape(path)[1] for path in run.files])
        image = load_image(run.files[0])
        if run.kind == "cifti":
            return np.c_[image.header.get_axis(1).voxel, image.header.get_axis(1).vertex]
        return np.r_[image.shape[:3], image.affine.ravel()]

    first = geometry(runs[0])
    for run in runs[1:]:
        own = geometry(run)
        if own.shape != first.shape or np.abs(own - first).max() > 1e-3:
            raise InputError(
                f"{run.name} is not on the grid of {runs[0].name}; preprocess them to one "
                "resolution, or fit them apart with --bids-filter-file."
            )


def read_dense(runs: Sequence[Run], usable: Sequence[np.ndarray], meshes: Sequence[Path]) -> Dense:
    """Read runs on one grid, each as the percent change from its usable frames' mean."""
    grid = _read_grid(runs[0], meshes)
    inside = np.ones(len(grid.voxels), bool)
    for path in filter(None, (run.mask for run in runs)):
        inside &= inside_mask(path, grid.header.get_data_shape()[:3], grid.affine)
    elements = np.flatnonzero(inside)
    series, means, valid = [], [], np.ones(len(elements), bool)
    for run, frames in zip(runs, usable, strict=True):
        data = _read(run, elements)
        data[~frames] = data[frames.argmax()]
        data[:, ~np.isfinite(data).all(axis=0)] = 0
        mean, varies = data[frames].mean(axis=0, dtype=float), np.ptp(data, axis=0) > 0
        good = varies & (mean > LEAST_SNR * data[frames].std(axis=0))
        if good.sum() <= varies.sum() / 10:
            raise InputError(
                f"{run.files[0].name} has no baseline within the brain mask, so percent signal "
                "change is undefined; pass preprocessed data that is not centred or denoised."
            )
        valid &= good
        data -= mean
        data *= 100 / np.where(good, mean, np.inf)
        series.append(data)
        means.append(mean)
    if not valid.any():
        raise InputError("The runs have signal in no common place; check their registration.")
    for number, data in enumerate(series):
        series[number] = data.compress(valid, axis=1)
    return Dense(grid, elements[valid], series, means[0][valid], int((~valid).sum()))


def _read_grid(run: Run, meshes: Sequence[Path]) -> Grid:
    shapes = [read_mesh(path) for path in meshes]
    if run.kind == "gifti":
        sizes = [len(points) for points, _ in shapes]
        numbers = np.split(np.arange(sum(sizes)), sizes[:1])
        halves = (Surface(*shape, own) for shape, own in zip(shapes, numbers, strict=True))
        return Grid(np.full((sum(sizes), 3), -1), None, tuple(halves), None)
    if run.kind == "nifti":
        image = load_volumes(run.files[0])
        indices = np.unravel_index(np.arange(prod(image.shape[:3])), image.shape[:3], order="F")
        return Grid(np.column_stack(indices), image.affine, (), image.header)
    image = load_image(run.files[0])
    axis, surfaces = image.header.get_axis(1), []
    for name, (points, faces) in zip(CORTEX, shapes, strict=True):
        own = np.full(len(points), -1)
        own[axis.vertex[axis.name == name]] = np.flatnonzero(axis.name == name)
        surfaces.append(Surface(points, faces, own))
    return Grid(axis.voxel, axis.affine, tuple(surfaces), image.header)


def _read(run: Run, elements: np.ndarray) -> np.ndarray:
    """float32 (frames, len(elements))."""
    images = [load_image(path) for path in run.files]
    with reading(run.files[0]):
        if run.kind == "nifti":
            proxy = images[0].dataobj
            data = np.concatenate(
                list(stream_volumes(run.files[0], proxy, elements)), dtype=np.float32
            )
            return data * np.float32(proxy.slope) + np.float32(proxy.inter)
        if run.kind == "cifti":
            return np.asarray(images[0].dataobj).astype(np.float32, order="C")
        halves = [np.column_stack([array.data for array in image.darrays]) for image in images]
        return np.concatenate(halves, dtype=np.float32).T.copy()
