"""Axial slices, on which regional or voxelwise values are shown."""

from dataclasses import dataclass
from functools import lru_cache

import nibabel as nb
import numpy as np

from dreamr_bids.reports.heatmaps import Panel, Scale
from dreamr_bids.signals.labelmaps import read_label_map
from dreamr_bids.signals.placement import columns_of
from dreamr_bids.signals.regions import Atlas

ROWS, COLUMNS = 2, 5


@dataclass(frozen=True, eq=False)
class Slices:
    """From the bottom up, with left on the left. A pixel holds a region or node, or else -1."""

    tiles: list[np.ndarray]
    heights: list[float]  # millimetres
    aspect: float  # a pixel's height over its width


def cut_slices(numbers: nb.Nifti1Image, count: int, through: int | None = None) -> Slices:
    """Evenly spaced slices of the voxels that are not -1. One is moved to the number `through`."""
    image = nb.as_closest_canonical(numbers)
    volume = np.asarray(image.dataobj).astype(int)
    filled = np.argwhere(volume >= 0)
    low, high = filled.min(axis=0), filled.max(axis=0)
    levels = np.linspace(low[2], high[2], count + 2)[1:-1].round().astype(int)
    if through is not None:
        level = np.argwhere(volume == through)[0, 2]
        levels[np.abs(levels - level).argmin()] = level
        levels = np.unique(levels)
    box = volume[low[0] : high[0] + 1, low[1] : high[1] + 1]
    across, down = image.header.get_zooms()[:2]
    return Slices(
        [np.pad(np.rot90(box[..., z]), 1, constant_values=-1) for z in levels],
        [float(image.affine[2] @ [*(low + high)[:2] / 2, z, 1]) for z in levels],
        float(down / across),
    )


def brain_panel(values: np.ndarray, atlas: Atlas, title: str, scale: Scale) -> Panel | None:
    """One value per region on slices from the bottom up; nothing if the atlas has no volume."""
    mosaic = _mosaic(atlas)
    if mosaic is None:
        return None
    columns, heights = mosaic
    about = f"z = {', '.join(f'{z:.0f}' for z in heights)} mm; left is left"
    return Panel(title, scale.picture(values[columns], columns < 0), scale, across_label=about)


@lru_cache(maxsize=1)
def _mosaic(atlas: Atlas) -> tuple[np.ndarray, list[float]] | None:
    """Each pixel's region, or -1, and the height of each slice."""
    if not atlas.images or (labels := read_label_map(atlas.images)).kind != "nifti":
        return None
    columns = columns_of(labels.values, atlas.indices).astype(np.int32)
    slices = cut_slices(nb.Nifti1Image(columns, labels.geometry), ROWS * COLUMNS)
    rows = [slices.tiles[row * COLUMNS : (row + 1) * COLUMNS] for row in range(ROWS)]
    return np.block(rows), slices.heights
