"""Heat maps and brain slices as small PNGs for an SVG template, far quicker than drawing a plot."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import nibabel as nb
import numpy as np
from matplotlib import colormaps
from PIL import Image

from dreamr_bids.plotting.templating import data_uri
from dreamr_bids.signals.parcellation import columns_of
from dreamr_bids.signals.regions import Atlas, read_label_map

LEVELS = 63  # odd, so that zero has a colour of its own
MOST_PIXELS = (200, 300)  # rows, columns
MISSING = (200, 200, 200)
DIVERGING, SEQUENTIAL = "RdBu_r", "viridis"

Ticks = Sequence[tuple[float, str]]  # a position from 0 to 1, and its label
ROWS, COLUMNS = 2, 5


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    colours: str
    unit: str

    @classmethod
    def around_zero(cls, values: np.ndarray, unit: str) -> "Scale":
        """Symmetric, and saturated for the largest thousandth of the values."""
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        limit = float(f"{np.quantile(sizes, 0.999):.2g}") if sizes.size else 1.0
        return cls(-limit, limit, DIVERGING, unit)

    @classmethod
    def from_zero(cls, values: np.ndarray, unit: str) -> "Scale":
        return cls(0, float(f"{np.nanmax(values):.2g}") or 1, SEQUENTIAL, unit)

    @property
    def bar(self) -> str:
        return self.picture(np.linspace(self.low, self.high, LEVELS)[None])

    def picture(self, values: np.ndarray, outside: np.ndarray | None = None) -> str:
        """A data URI. NaN is grey, and `outside` is white."""
        level = np.rint((values - self.low) / (self.high - self.low) * (LEVELS - 1))
        level = np.nan_to_num(level.clip(0, LEVELS - 1), nan=LEVELS).astype(np.uint8)
        if outside is not None:
            level[outside] = LEVELS + 1
        palette = colormaps[self.colours](np.linspace(0, 1, LEVELS), bytes=True)[:, :3]
        image = Image.fromarray(level)
        image.putpalette([*palette.ravel().tolist(), *MISSING, 255, 255, 255])
        encoded = io.BytesIO()
        image.save(encoded, "png", compress_level=1)
        return data_uri(encoded.getvalue())


@dataclass(frozen=True)
class Panel:
    title: str
    picture: str
    scale: Scale
    across: Ticks = ()
    across_label: str = ""
    down: Ticks = ()
    borders: Sequence[float] = ()  # between the groups of rows


def thinned(values: np.ndarray, pixels: tuple[int, int] = MOST_PIXELS) -> np.ndarray:
    """Evenly spaced rows and columns, no more than a panel can show."""
    picks = (
        ((np.arange(min(size, most)) + 0.5) * size / min(size, most)).astype(int)
        for size, most in zip(values.shape, pixels, strict=True)
    )
    return values[np.ix_(*picks)]


def network_axis(
    networks: Sequence[str] | None, regions: int
) -> tuple[np.ndarray, Ticks, list[float]]:
    """An order that keeps each network together, the labels that fit, and the borders."""
    if networks is None:
        return np.arange(regions), [((n - 0.5) / regions, f"region {n}") for n in (1, regions)], []
    order = np.array(
        sorted(
            range(regions), key=lambda n: (len(networks[n]) * networks[n].isdigit(), networks[n])
        )
    )
    ticks: list[tuple[float, str]] = []
    borders = [0.0]
    for name, members in groupby(networks[region] for region in order):
        borders.append(borders[-1] + len(list(members)) / regions)
        middle = (borders[-2] + borders[-1]) / 2
        if not ticks or middle - ticks[-1][0] > 0.055:
            ticks.append((middle, f"network {name}" if name.isdigit() else name[:12]))
    return order, ticks, borders[1:-1] if len(borders) < 26 else []


def matrix_panel(
    title: str, values: np.ndarray, scale: Scale, atlas: Atlas, pixels: int = 400
) -> Panel:
    """A (regions, regions) matrix, with each network's regions together."""
    order, down, borders = network_axis(atlas.networks, len(atlas.names))
    picture = scale.picture(thinned(values[np.ix_(order, order)], (pixels, pixels)))
    return Panel(title, picture, scale, (), "regions, in the same order", down, borders)


def spectrum_panel(
    title: str, values: np.ndarray, frequencies: Sequence[float], scale: Scale, atlas: Atlas
) -> Panel:
    """A (regions, bands) matrix, with the bands' centres in Hz."""
    order, down, borders = network_axis(atlas.networks, len(atlas.names))
    across = [(0.0, f"{frequencies[0]:.2g}"), (1.0, f"{frequencies[-1]:.2g}")]
    picture = scale.picture(thinned(values[order], (400, len(frequencies))))
    return Panel(title, picture, scale, across, "frequency (Hz), by octaves", down, borders)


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
