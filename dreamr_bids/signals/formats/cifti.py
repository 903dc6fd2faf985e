"""CIFTI grayordinates: the vertices of both hemispheres, and subcortical voxels."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np

from dreamr_bids.dataset.files import reading
from dreamr_bids.dataset.runs import Run
from dreamr_bids.signals.images import (
    Files,
    Grid,
    Images,
    Indices,
    LabelMap,
    Mesh,
    Surface,
    load_image,
    whole_labels,
)
from dreamr_bids.signals.parcellation import (
    BLOCK_BYTES,
    Parcellated,
    Placement,
    other_mesh,
    place,
    region_sizes,
    regional_means,
    regional_sums,
    resample,
)

ENDINGS = (".dscalar.nii",)
CORTEX = ("CIFTI_STRUCTURE_CORTEX_LEFT", "CIFTI_STRUCTURE_CORTEX_RIGHT")


def sizes(path: Path) -> dict[str, int]:
    with reading(path), path.open("rb") as file:  # loading the image would parse a megabyte of XML
        header = nb.Nifti2Header(file.read(nb.Nifti2Header.sizeof_hdr), check=False)
        return {"frames": int(header["dim"][5])}


def read_label_image(paths: Files) -> LabelMap:
    image = load_image(paths[0])
    with reading(paths[0]):
        names = {key: name for key, (name, _) in image.header.get_axis(0).label[0].items()}
        values = whole_labels(np.asarray(image.dataobj), 2, paths[0], maps=image.shape[0])
        return LabelMap("cifti", paths, values[0], image.header.get_axis(1), names)


def parcellate(run: Run, labels: LabelMap, indices: Indices) -> Parcellated:
    [path] = run.files
    image = load_image(path)

    # CIFTI stores one grayordinate's whole series after another, so it is cut that way.
    def parts() -> Iterator[Any]:
        step = max(1, BLOCK_BYTES // (4 * image.shape[0]))
        for start in range(0, placement.size, step):
            own = slice(*np.searchsorted(placement.elements, [start, start + step]))
            block = image.dataobj[:, start : start + step][:, placement.elements[own] - start]
            yield regional_sums([block], placement.operator[:, own], path)

    with reading(path):
        placement = _place_on(labels, indices, image.header.get_axis(1))
        return regional_means(parts(), placement, float(image.header.get_axis(0).step))


def paint(values: np.ndarray, labels: LabelMap, indices: Indices, like: Files, name: str) -> Images:
    header, placement = _canvas(labels, indices, like[0], like[0].stat().st_mtime_ns, name)
    return _image(placement.spread(values), header)


def geometry(paths: Files) -> np.ndarray:
    axis = _axis(paths[0])
    return np.c_[axis.voxel, axis.vertex]


def hemisphere_sizes(paths: Files) -> list[int]:
    counts = _axis(paths[0]).nvertices
    return [counts.get(name, 0) for name in CORTEX]


def read_grid(paths: Files, meshes: Sequence[Mesh]) -> Grid:
    header = load_image(paths[0]).header
    axis, surfaces = header.get_axis(1), []
    for name, (points, faces) in zip(CORTEX, meshes, strict=True):
        own = np.full(len(points), -1)
        own[axis.vertex[axis.name == name]] = np.flatnonzero(axis.name == name)
        surfaces.append(Surface(points, faces, own))
    return Grid("cifti", axis.voxel, axis.affine, tuple(surfaces), header)


def read_elements(paths: Files, elements: np.ndarray) -> np.ndarray:
    image = load_image(paths[0])
    with reading(paths[0]):
        return np.asarray(image.dataobj).take(elements, axis=1).astype(np.float32, copy=False)


def make_images(values: np.ndarray, grid: Grid, name: str) -> Images:
    return _image(values, _scalar_header(name, grid.header.get_axis(1)))


def _place_on(labels: LabelMap, indices: Indices, axis: Any) -> Placement:
    """Match vertices by structure and number, and voxels by position."""
    source, values = labels.geometry, np.zeros(len(axis), np.int32)
    for structure, size in axis.nvertices.items():
        if source.nvertices.get(structure, size) != size:
            raise other_mesh(labels, source.nvertices[structure], size)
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
    return place(values, indices, region_sizes(labels.values, indices))


@lru_cache(maxsize=2)  # `stamp` keeps a file that has changed from being taken for the cached one
def _canvas(
    labels: LabelMap, indices: Indices, path: Path, stamp: int, name: str
) -> tuple[nb.Cifti2Header, Placement]:
    axis = _axis(path)
    return _scalar_header(name, axis), _place_on(labels, indices, axis)


def _axis(path: Path) -> Any:
    with reading(path):
        return load_image(path).header.get_axis(1)


def _scalar_header(name: str, axis: Any) -> nb.Cifti2Header:
    return nb.Cifti2Header.from_axes((nb.cifti2.ScalarAxis([name]), axis))


def _image(values: np.ndarray, header: nb.Cifti2Header) -> Images:
    image = nb.Cifti2Image(values[None], header)
    image.nifti_header.set_intent("ConnDenseScalar")
    return {ENDINGS[0]: image}
