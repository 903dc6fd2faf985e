"""NIfTI volumes."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np
from isal import igzip

from dreamr_bids.dataset.files import reading
from dreamr_bids.dataset.runs import Run
from dreamr_bids.errors import InputError
from dreamr_bids.signals.images import (
    Files,
    Grid,
    Images,
    Indices,
    LabelMap,
    Mesh,
    load_image,
    whole_labels,
)
from dreamr_bids.signals.parcellation import (
    BLOCK_BYTES,
    Parcellated,
    Placement,
    place,
    region_sizes,
    regional_means,
    regional_sums,
    resample,
)

ENDINGS = (".nii.gz",)


def sizes(path: Path) -> dict[str, int]:
    shape = load_image(path).shape
    return {"frames": prod(shape[3:]), "voxels": prod(shape[:3])}


def read_label_image(paths: Files) -> LabelMap:
    image = load_image(paths[0])
    with reading(paths[0]):
        values = whole_labels(np.asarray(image.dataobj), 3, paths[0], maps=prod(image.shape[3:]))
    return LabelMap("nifti", paths, values, image.affine, {})


def parcellate(run: Run, labels: LabelMap, indices: Indices) -> Parcellated:
    [path] = run.files
    image = _load_volumes(path)
    with reading(path):
        placement = _place_on(labels, indices, image.shape[:3], image.affine)
    voxels, operator = placement.elements, placement.operator
    if run.mask:
        inside = inside_mask(run.mask, image.shape[:3], image.affine)[voxels]
        voxels, operator = voxels[inside], operator[:, inside]
    with reading(path):
        sums, counts = regional_sums(_stream(path, image.dataobj, voxels), operator, path)
    sums = sums * image.dataobj.slope + counts * image.dataobj.inter
    seconds = {"msec": 1e-3, "usec": 1e-6}.get(image.header.get_xyzt_units()[1], 1)
    return regional_means([(sums, counts)], placement, float(image.header.get_zooms()[3]) * seconds)


def paint(values: np.ndarray, labels: LabelMap, indices: Indices, like: Files, name: str) -> Images:
    image = load_image(like[0])
    placement = _place_on(labels, indices, image.shape[:3], image.affine)
    return _image(placement.spread(values), image.header)


def geometry(paths: Files) -> np.ndarray:
    image = _load_volumes(paths[0])
    return np.r_[image.shape[:3], image.affine.ravel()]


def hemisphere_sizes(paths: Files) -> list[int]:
    return []


def read_grid(paths: Files, meshes: Sequence[Mesh]) -> Grid:
    image = load_image(paths[0])
    indices = np.unravel_index(np.arange(prod(image.shape[:3])), image.shape[:3], order="F")
    return Grid("nifti", np.column_stack(indices), image.affine, (), image.header)


def read_elements(paths: Files, elements: np.ndarray) -> np.ndarray:
    proxy = load_image(paths[0]).dataobj
    with reading(paths[0]):
        data = np.concatenate(list(_stream(paths[0], proxy, elements)), dtype=np.float32)
    return data * np.float32(proxy.slope) + np.float32(proxy.inter)


def make_images(values: np.ndarray, grid: Grid, name: str) -> Images:
    return _image(values, grid.header)


def inside_mask(path: Path, shape: Any, affine: np.ndarray) -> np.ndarray:
    """Whether each voxel of a grid lies in a brain mask, flat in NIfTI's order."""
    mask = load_image(path)
    with reading(path):
        brain = (np.asarray(mask.dataobj) > 0).reshape(mask.shape[:3]).astype(np.uint8)
        return resample(brain, mask.affine, shape, affine) > 0


def _place_on(labels: LabelMap, indices: Indices, shape: Any, affine: np.ndarray) -> Placement:
    return _cached_placement(labels, indices, tuple(shape), tuple(affine.ravel()))


@lru_cache(maxsize=8)
def _cached_placement(
    labels: LabelMap, indices: Indices, shape: tuple[int, ...], numbers: tuple[float, ...]
) -> Placement:
    affine = np.reshape(numbers, (4, 4))
    voxels = np.argwhere(labels.values)
    moved = nb.affines.apply_affine(np.linalg.solve(affine, labels.geometry), voxels)
    within = ((moved >= -0.501) & (moved <= np.subtract(shape, 0.499))).all(axis=1)
    own = labels.values[tuple(voxels.T)]
    share = region_sizes(own[within], indices) / np.maximum(region_sizes(own, indices), 1)
    values = resample(labels.values, labels.geometry, shape, affine)
    return place(values, indices, region_sizes(values, indices) / np.maximum(share, 1e-9))


def _load_volumes(path: Path) -> Any:
    image = load_image(path)
    if len(image.shape) != 4:
        raise InputError(f"{path} is not a series of volumes; pass the 4D BOLD image.")
    return image


def _stream(path: Path, proxy: Any, voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Unscaled (frames, voxels) blocks of a NIfTI file, which is never in memory whole."""
    size, frames = prod(proxy.shape[:3]), prod(proxy.shape[3:])
    frame_bytes = size * proxy.dtype.itemsize
    step = max(1, BLOCK_BYTES // frame_bytes)
    with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        file.read(proxy.offset)
        for start in range(0, frames, step):
            count = min(step, frames - start)
            data = file.read(count * frame_bytes)
            if len(data) < count * frame_bytes:
                raise EOFError(f"it ends in frame {start + len(data) // frame_bytes + 1}")
            yield np.frombuffer(data, proxy.dtype).reshape(count, size).take(voxels, axis=1)
        # gzip compares its checksum only on reaching the end.
        file.read(1)


def _image(values: np.ndarray, like: Any) -> Images:
    """`values` is flat, in NIfTI's order, and `like` a header with the grid."""
    affine = like.get_best_affine()
    image = nb.Nifti1Image(values.reshape(like.get_data_shape()[:3], order="F"), affine)
    image.set_sform(affine, int(like["sform_code"]) or "aligned")
    image.header.set_xyzt_units("mm")
    return {ENDINGS[0]: image}
