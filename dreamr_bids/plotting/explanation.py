"""The figure of one explanation."""

from collections.abc import Sequence

import numpy as np

from dreamr_bids.plotting.panels import (
    DIVERGING,
    Panel,
    Scale,
    brain_panel,
    matrix_panel,
    network_axis,
    thinned,
)
from dreamr_bids.plotting.templating import draw
from dreamr_bids.signals.regions import Atlas

SIGNAL = Scale(-3, 3, DIVERGING, "SD")


def explanation_figure(
    counterfactual: np.ndarray,
    change: np.ndarray,
    fc_change: np.ndarray,
    regional: np.ndarray,
    atlas: Atlas,
    span: tuple[float, float],
    epoch: tuple[np.ndarray, tuple[float, float]] | None = None,
    traits: Sequence[Panel] = (),
) -> str:
    """The text of an SVG file. A missing region is NaN.

    The series are (time, regions), and `span` is their start and end in seconds. With `epoch`, the
    mean change of an epoch and its window, that takes the place of the change in connectivity.
    `traits` are drawn in a row below.
    """
    order, down, borders = network_axis(atlas.networks, len(atlas.names))

    def carpet(
        title: str,
        values: np.ndarray,
        scale: Scale,
        span: tuple[float, float],
        axis: str = "time (s)",
    ) -> Panel:
        across = [(at, f"{span[0] + at * (span[1] - span[0]):.0f}") for at in (0, 0.5, 1)]
        return Panel(
            title, scale.picture(thinned(values.T[order])), scale, across, axis, down, borders
        )

    panels: dict[str, Panel | None] = {
        "original": carpet("Original", counterfactual - change, SIGNAL, span),
        "counterfactual": carpet("Counterfactual", counterfactual, SIGNAL, span),
        "difference": carpet("Difference", change, Scale.around_zero(change, "SD"), span),
    }
    if epoch:
        (mean, window), axis = epoch, "time after the onset (s)"
        scale = Scale.around_zero(mean, "SD")
        panels["matrix"] = carpet("Mean change of an epoch", mean, scale, window, axis)
        title, scale = "Mean change by region", Scale.around_zero(regional, "SD")
    else:
        scale = Scale.around_zero(fc_change, "r")
        panels["matrix"] = matrix_panel("Change in connectivity", fc_change, scale, atlas, 200)
        title, scale = "Root-mean-square change by region", Scale.from_zero(regional, "SD")
    panels["brain"] = brain_panel(regional, atlas, title, scale)
    return draw("explanation.svg", panels=panels, traits=traits)
