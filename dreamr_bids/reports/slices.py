"""Axial slices of an atlas, on which regional values are shown."""

from functools import lru_cache

import nibabel as nb
import numpy as np

from dreamr_bids.reports.heatmaps import Panel, Scale
from dreamr_bids.signals.labelmaps import read_label_map
from dreamr_bids.signals.placement import columns_of
from dreamr_bids.signals.regions import Atlas

ROWS, COLUMNS = 2, 5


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
    image = nb.as_closest_canonical(nb.Nifti1Image(labels.values.astype(np.int32), labels.geometry))
    columns = columns_of(np.asarray(image.dataobj), atlas.indices)
    filled = np.argwhere(columns >= 0)
    low, high = filled.min(0), filled.max(0) + 1
    levels = np.linspace(low[2], high[2] - 1, ROWS * COLUMNS + 2)[1:-1].round().astype(int)
    tiles = [
        np.pad(np.rot90(columns[low[0] : high[0], low[1] : high[1], z]), 1, constant_values=-1)
        for z in levels
    ]
    rows = [np.hstack(tiles[row * COLUMNS : (row + 1) * COLUMNS]) for row in range(ROWS)]
    centre = (low + high) / 2
    heights = [float(image.affine[2] @ [*centre[:2], z, 1]) for z in levels]
    return np.vstack(rows), heights
