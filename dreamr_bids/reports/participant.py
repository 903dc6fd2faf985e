"""The explanations of one participant, as a section of their page."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from markupsafe import Markup

from dreamr_bids.dataset.atomic import write_text
from dreamr_bids.dataset.outputs import sidecar_path
from dreamr_bids.derivatives.records import StoredExplanation, find_explanations
from dreamr_bids.derivatives.tables import read_matrix
from dreamr_bids.explain.tally import Tally
from dreamr_bids.models.card import Card
from dreamr_bids.reports.heatmaps import DIVERGING, Panel, Scale, network_axis, thinned
from dreamr_bids.reports.pages import publish_section, render
from dreamr_bids.reports.slices import brain_panel
from dreamr_bids.signals.regions import Atlas

TOP = 5
FIGURE_BYTES = 4_000_000  # on the page; the rest are files only
SIGNAL = Scale(-3, 3, DIVERGING, "SD")


@dataclass(frozen=True)
class Entry:
    stored: StoredExplanation
    tally: Tally
    figure: Markup | None
    file: str
    regions: list[tuple[str, float]]
    edges: list[tuple[str, str, float]]
    notes: list[str]


def report_participant(subject: str, card: Card, atlas: Atlas, out_dir: Path) -> Path:
    """Draw every explanation that the model has made for a participant, and return the page."""
    entries, spent = [], 0
    for stored in find_explanations(out_dir, card, subject):
        series = json.loads(sidecar_path(stored.series).read_bytes())
        missing = np.isin(atlas.names, series["MissingRegions"])
        fc = read_matrix(stored.table("fcdiff", "relmat"))
        panels, regional = _panels(stored, fc, missing, atlas)
        figure = render("explanation.svg", panels=panels)
        path = stored.figure(out_dir)
        write_text(path, figure)
        spent += len(figure)
        entries.append(
            Entry(
                stored,
                Tally.of(stored.results),
                Markup(figure) if spent < FIGURE_BYTES else None,
                path.relative_to(out_dir).as_posix(),
                [(atlas.names[n], float(regional[n])) for n in _largest(regional)],
                _top_edges(fc, atlas),
                series["Notes"],
            )
        )
    html = render("explanations.html", card=card, entries=entries)
    return publish_section(out_dir, subject, "explanations", html)


def _panels(
    stored: StoredExplanation, fc: np.ndarray, missing: np.ndarray, atlas: Atlas
) -> tuple[dict[str, Panel | None], np.ndarray]:
    """The panels by their place in the figure, and the regional summary."""
    order, down, borders = network_axis(atlas.networks, len(atlas.names))
    blank = np.where(missing, np.nan, 0)
    made, change = (
        read_matrix(stored.table(desc)) + blank for desc in ("counterfactual", "explanation")
    )
    start, tr = stored.sidecar["StartTime"], stored.sidecar["RepetitionTime"]
    span = (start, start + tr * len(made))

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
        "original": carpet("Original", made - change, SIGNAL, span),
        "counterfactual": carpet("Counterfactual", made, SIGNAL, span),
        "difference": carpet("Difference", change, Scale.around_zero(change, "SD"), span),
    }
    if "Epochs" in stored.sidecar:
        stacked = read_matrix(stored.table("epochs")) + blank
        mean = stacked.reshape(len(stored.samples), -1, len(blank)).mean(0)
        window, scale = stored.sidecar["EpochWindow"], Scale.around_zero(mean, "SD")
        panels["matrix"] = carpet(
            "Mean change of an epoch", mean, scale, window, "time after the onset (s)"
        )
        regional, title = mean.mean(0), "Mean change by region"
        scale = Scale.around_zero(regional, "SD")
    else:
        scale = Scale.around_zero(fc, "r")
        picture = scale.picture(thinned(fc[np.ix_(order, order)]))
        panels["matrix"] = Panel(
            "Change in connectivity",
            picture,
            scale,
            (),
            "regions, in the same order",
            down,
            borders,
        )
        regional, title = np.sqrt(np.square(change).mean(0)), "Root-mean-square change by region"
        scale = Scale.from_zero(regional, "SD")
    panels["brain"] = brain_panel(regional, atlas, title, scale)
    return panels, regional


def _largest(values: np.ndarray) -> list[int]:
    sizes = np.nan_to_num(np.abs(values))
    top = np.argpartition(-sizes, min(TOP, len(sizes) - 1))[:TOP]
    return [n for n in top[np.argsort(-sizes[top])] if sizes[n]]


def _top_edges(fc: np.ndarray, atlas: Atlas) -> list[tuple[str, str, float]]:
    pairs = (divmod(n, len(fc)) for n in _largest(np.triu(fc, 1).ravel()))
    return [(atlas.names[a], atlas.names[b], float(fc[a, b])) for a, b in pairs]
