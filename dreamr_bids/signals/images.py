"""What an image is in any format: its labels, or the grid of its elements.

Elements are voxels or vertices, counted in file order, with the left hemisphere before the right.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np

from dreamr_bids.dataset.files import reading
from dreamr_bids.errors import InputError

BACKGROUND = re.compile(r"\?\?\?|^unknown$|^background|medial.?wall", re.IGNORECASE)

Images = dict[str, Any]  # new images, by the ending of their file names
Files = tuple[Path, ...]  # one image, or its left and right hemisphere
Indices = tuple[int, ...]  # each region's value in a label image, ascending
Mesh = tuple[np.ndarray, np.ndarray]  # the points (vertices, 3) and the triangles (any, 3)


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Integer labels, 0 outside every region, and the names that the file itself holds."""

    kind: str
    files: Files
    values: np.ndarray
    geometry: Any  # the affine, the CIFTI brain-model axis, or the vertices per hemisphere
    names: dict[int, str]


@dataclass(frozen=True, eq=False)
class Surface:
    points: np.ndarray  # (vertices, 3)
    faces: np.ndarray  # (any, 3) vertex numbers
    elements: np.ndarray  # (vertices,), each one's element, or -1


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an image's elements lie."""

    kind: str
    voxels: np.ndarray  # (elements, 3) indices; -1 for a vertex
    affine: Any  # None without voxels
    surfaces: tuple[Surface, ...]  # left and right, or none
    header: Any  # of the image, unless that is GIFTI


def load_image(path: Path) -> Any:
    """Open an image's header; its data stays on disk, except for GIFTI."""
    with reading(path):
        return nb.load(path)


def whole_labels(data: np.ndarray, dimensions: int, path: Path, maps: int = 1) -> np.ndarray:
    data = np.nan_to_num(data)
    whole = np.rint(data) if data.dtype.kind == "f" else data
    if maps != 1 or np.abs(whole - data).max() > 0.01:
        raise InputError(
            f"{path} is not one map of whole-number labels; pass a dseg or dlabel atlas, "
            "not a probabilistic or interpolated one."
        )
    return whole.astype(np.int32).reshape(data.shape[:dimensions])
