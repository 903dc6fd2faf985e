"""Regional values back on the brain."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dreamr_bids.dataset.runs import Run
from dreamr_bids.signals.headers import gifti_shape
from dreamr_bids.signals.images import (
    Images,
    hemisphere_images,
    load_image,
    scalar_header,
    scalar_image,
    volume_image,
)
from dreamr_bids.signals.labelmaps import read_label_map
from dreamr_bids.signals.placement import on_grayordinates, on_hemispheres, on_volume
from dreamr_bids.signals.regions import Atlas


def paint(values: np.ndarray, atlas: Atlas, run: Run | None = None) -> Images:
    """Images of one value per region. An atlas without an image gives none.

    They are on the run's grid, or on the atlas's for time series and without a run.
    """
    values = np.asarray(values, np.float32)
    if values.shape != (len(atlas.names),):
        raise ValueError(f"expected {len(atlas.names)} regional values, got shape {values.shape}")
    if not atlas.images:
        return {}
    labels = read_label_map(atlas.images)
    grid = atlas.images if run is None or run.kind == "series" else run.files
    painter = {"nifti": _volume, "cifti": _grayordinates, "gifti": _hemispheres}[labels.kind]
    return painter(values, atlas, grid)


def _volume(values: np.ndarray, atlas: Atlas, grid: tuple[Path, ...]) -> Images:
    like = load_image(grid[0])
    placement = on_volume(atlas.images, atlas.indices, like.shape[:3], like.affine)
    return volume_image(placement.spread(values), like.header)


def _grayordinates(values: np.ndarray, atlas: Atlas, grid: tuple[Path, ...]) -> Images:
    header, placement = _dense_scalar(atlas, grid[0], grid[0].stat().st_mtime_ns)
    return scalar_image(placement.spread(values), header)


@lru_cache(maxsize=2)  # `stamp` keeps a file that has changed from being taken for the cached one
def _dense_scalar(atlas: Atlas, path: Path, stamp: int) -> tuple[Any, Any]:
    axis = load_image(path).header.get_axis(1)
    return scalar_header(atlas.label, axis), on_grayordinates(atlas.images, atlas.indices, axis)


def _hemispheres(values: np.ndarray, atlas: Atlas, grid: tuple[Path, ...]) -> Images:
    sizes = tuple(gifti_shape(path)[1] for path in grid)
    data = on_hemispheres(atlas.images, atlas.indices, sizes).spread(values)
    return hemisphere_images(np.split(data, sizes[:1]))
