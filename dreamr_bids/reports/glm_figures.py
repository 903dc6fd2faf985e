"""The figures of a first-level model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dreamr_bids.bayes.firstlevel import FirstLevel
from dreamr_bids.reports.heatmaps import DIVERGING, Scale
from dreamr_bids.reports.slices import cut_slices
from dreamr_bids.signals.dense import Dense

SLICES = 7


def design_figure(result: FirstLevel) -> Figure:
    """The task regressors of all runs, and the convergence of the fit."""
    model, fit = result.model, result.fit
    figure = Figure((11, max(3.0, 1.2 + 0.18 * len(model.durations))), layout="constrained")
    matrix, *curves = figure.subplots(
        1, 2 + bool(fit.gains), width_ratios=[3, 1, 1][: 2 + bool(fit.gains)]
    )
    rows = [np.where(np.c_[each.usable], each.design, np.nan) for each in model.designs]
    limit = np.nanmax(np.abs(np.vstack(rows)))
    picture = matrix.imshow(
        np.vstack(rows).T,
        DIVERGING,
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        interpolation="nearest",
    )
    figure.colorbar(picture, label="response to a typical event = 1", pad=0.01)
    for border in np.cumsum(list(map(len, rows)))[:-1]:
        matrix.axvline(border - 0.5, color="black", linewidth=0.6)
    matrix.set_yticks(
        range(len(model.durations)), [n[:24] for n in model.durations], parse_math=False
    )
    matrix.set(
        title="Design matrix", xlabel="frame, run after run (grey: not used)", facecolor="0.7"
    )

    curves[0].plot(1 + np.arange(len(fit.trace)), np.subtract(fit.trace, fit.trace[0]), "o-")
    title = "Noise model" if fit.gains else "Convergence"
    curves[0].set(title=title, xlabel="iteration", ylabel="free energy gained (nats)")
    if fit.gains:
        curves[1].semilogy(1 + np.arange(len(fit.gains)), fit.gains, "o-")
        curves[1].set(title="Spatial prior", xlabel="iteration", ylabel="left to gain (nats)")
    for axes in curves:
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


def maps_figure(dense: Dense, rows: dict[str, tuple[np.ndarray, Scale]], focus: int) -> Figure:
    """A row of views for each map, in which NaN is not shown. One slice cuts the node `focus`."""
    figure = Figure((11, 2.3 * len(rows)), layout="constrained")
    for part, (title, (values, scale)) in zip(
        np.ravel(np.array(figure.subfigures(len(rows)))), rows.items(), strict=True
    ):
        colours = ScalarMappable(Normalize(scale.low, scale.high), scale.colours)
        axes = part.subplots()
        if dense.grid.surfaces:
            _draw_surfaces(axes, dense, values, colours)
        else:
            _draw_slices(axes, dense, values, colours, focus)
        axes.set_title(title, fontsize=11)
        axes.set_yticks([])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        part.colorbar(colours, axes.inset_axes((1.02, 0.1, 0.015, 0.8)), label=scale.unit)
    return figure


def _draw_slices(
    axes: Axes, dense: Dense, values: np.ndarray, colours: ScalarMappable, focus: int
) -> None:
    numbers = dense.grid.images(dense.spread(np.arange(len(values)), -1), "")[".nii.gz"]
    slices = cut_slices(numbers, SLICES, through=focus)
    mosaic, count = np.hstack(slices.tiles), len(slices.tiles)
    style: dict[str, Any] = {"aspect": slices.aspect, "interpolation": "nearest"}
    brightness = 0.3 + 0.5 * (dense.baseline / np.quantile(dense.baseline, 0.99)).clip(max=1)
    axes.imshow(np.append(brightness, 1)[mosaic], "gray", vmin=0, vmax=1, **style)
    axes.imshow(colours.to_rgba(np.append(values, np.nan)[mosaic]), **style)
    centres = (np.arange(count) + 0.5) * mosaic.shape[1] / count - 0.5
    axes.set_xticks(centres, [f"z = {height:.0f} mm" for height in slices.heights])


def _draw_surfaces(axes: Axes, dense: Dense, values: np.ndarray, colours: ScalarMappable) -> None:
    everywhere = np.append(dense.spread(values, np.nan), np.nan)
    views = {
        "left lateral": (0, -1),
        "left medial": (0, 1),
        "right medial": (1, -1),
        "right lateral": (1, 1),
    }
    for place, (half, side) in enumerate(views.values()):
        surface = dense.grid.surfaces[half]
        points = surface.points - (surface.points.min(axis=0) + surface.points.max(axis=0)) / 2
        corners = points[surface.faces] / (1.05 * np.ptp(points, axis=0).max())
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        light = 0.4 + 0.4 * np.abs(normals[:, 0]) / (np.linalg.norm(normals, axis=1) + 1e-12)
        shown = everywhere[surface.elements[surface.faces[:, 0]]]
        paint = np.where(np.isnan(shown)[:, None], light[:, None], colours.to_rgba(shown)[:, :3])
        order = np.argsort(side * corners[..., 0].mean(axis=1))
        flat = corners[order, :, 1:] * [side, 1] + [place, 0]
        axes.add_collection(PolyCollection(flat, facecolors=paint[order], antialiaseds=False))
    axes.set_xticks(range(len(views)), list(views))
    axes.set(aspect=1, xlim=(-0.5, 3.5))
    axes.autoscale(axis="y")
