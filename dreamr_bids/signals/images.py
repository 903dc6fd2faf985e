"""Opening images, and making those that hold one value for each voxel or vertex.

New images are keyed by the ending of their file names.
"""

from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np
from isal import igzip

from dreamr_bids.dataset.files import reading
from dreamr_bids.errors import InputError

BLOCK_BYTES = 2**22
STRUCTURES = {"L": "CortexLeft", "R": "CortexRight"}

Images = dict[str, Any]


def load_image(path: Path) -> Any:
    """Open an image's header; its data stays on disk, except for GIFTI."""
    with reading(path):
        return nb.load(path)


def load_volumes(path: Path) -> Any:
    image = load_image(path)
    if len(image.shape) != 4:
        raise InputError(f"{path} is not a series of volumes; pass the 4D BOLD image.")
    return image


def stream_volumes(path: Path, proxy: Any, voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Unscaled (frames, voxels) blocks of a NIfTI file, which is never in memory whole."""
    size, frames = prod(proxy.shape[:3]), proxy.shape[3]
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


def volume_image(values: np.ndarray, like: Any) -> Images:
    """`values` is flat, in NIfTI's order, and `like` a header with the grid."""
    affine = like.get_best_affine()
    image = nb.Nifti1Image(values.reshape(like.get_data_shape()[:3], order="F"), affine)
    image.set_sform(affine, int(like["sform_code"]) or "aligned")
    image.header.set_xyzt_units("mm")
    return {".nii.gz": image}


def scalar_header(name: str, axis: Any) -> nb.Cifti2Header:
    return nb.Cifti2Header.from_axes((nb.cifti2.ScalarAxis([name]), axis))


def scalar_image(values: np.ndarray, header: nb.Cifti2Header) -> Images:
    image = nb.Cifti2Image(values[None], header)
    image.nifti_header.set_intent("ConnDenseScalar")
    return {".dscalar.nii": image}


def hemisphere_images(halves: Iterable[np.ndarray]) -> Images:
    return {
        f".{side}.func.gii": nb.GiftiImage(
            darrays=[nb.gifti.GiftiDataArray(half)],
            meta=nb.gifti.GiftiMetaData(AnatomicalStructurePrimary=structure),
        )
        for (side, structure), half in zip(STRUCTURES.items(), halves, strict=True)
    }
