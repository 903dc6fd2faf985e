"""A first-level model, as a section of its participant's page."""

import re
from dataclasses import dataclass
from pathlib import Path

import nibabel as nb
import numpy as np
from matplotlib.figure import Figure

from dreamr_bids.bayes.contrasts import Contrast
from dreamr_bids.bayes.firstlevel import FirstLevel
from dreamr_bids.bayes.peaks import find_peaks
from dreamr_bids.bayes.plan import Model
from dreamr_bids.dataset.atomic import replacing
from dreamr_bids.dataset.files import read_if_there
from dreamr_bids.dataset.outputs import figures_folder, page_path
from dreamr_bids.derivatives.tables import digest
from dreamr_bids.reports.glm_figures import design_figure, maps_figure
from dreamr_bids.reports.heatmaps import SEQUENTIAL, Scale
from dreamr_bids.reports.pages import data_uri, publish_section, render
from dreamr_bids.signals.dense import Dense

SURE = 0.95
PEAKS = 5  # of each sign
EMBEDDED = 12  # contrasts whose figure is on the page; the others' are files only


@dataclass(frozen=True)
class Entry:
    contrast: Contrast
    figure: Path
    counts: dict[str, int]
    peaks: list[dict[str, object]]


def report_glm(result: FirstLevel, paragraph: str, out_dir: Path) -> Path:
    """Draw a model's section, which replaces no other model's, and return the page."""
    model, subject = result.model, result.model.runs[0].subject
    stem = figures_folder(out_dir, subject) / model.name
    html = render(
        "glm.html",
        result=result,
        fingerprint=_mark(model),
        title=" ".join(model.name.split("_")[1:]),
        points="voxels" if model.runs[0].kind == "nifti" else "points",
        design=_save(design_figure(result), Path(f"{stem}_desc-design_figure.png")),
        entries=[_entry(result, contrast, stem) for contrast in model.contrasts],
        frames=sum(len(design.modelled(model.history)) for design in model.designs),
        out_dir=out_dir,
        data_uri=lambda path: data_uri(path.read_bytes()),
        sure=SURE,
        embedded=EMBEDDED,
        paragraph=paragraph,
    )
    return publish_section(out_dir, subject, "glm" + re.sub(r"[_-]", "", model.name), html)


def is_reported(model: Model, out_dir: Path) -> bool:
    return _mark(model) in read_if_there(page_path(out_dir, model.runs[0].subject))


def _mark(model: Model) -> str:
    return digest(model.fingerprint, model.contrasts)


def _entry(result: FirstLevel, contrast: Contrast, stem: Path) -> Entry:
    size = result.options.threshold
    effect, own = result.fit.contrast(contrast.weights), result.fit.unshrunk(contrast.weights)
    above, below, negligible = effect.above(size), effect.below(-size), effect.negligible(size)
    # Probabilities round to 1, so the peaks are those of the standardised distance.
    score = (np.abs(effect.mean) - size) / effect.sd
    peaks = [
        {
            "place": _place(result.dense, peak.node),
            "effect": effect.mean[peak.node],
            "sd": effect.sd[peak.node],
            "probability": probability[peak.node],
            "unshrunk": own.mean[peak.node],
            "cluster": peak.cluster,
        }
        for probability in (above, below)
        for peak in find_peaks(score, probability > SURE, result.graph, PEAKS)
    ]
    shown = np.where(np.maximum(above, below) > SURE, effect.mean, np.nan)
    rows = {
        f"Effect, where P(above {size:g}%) or P(below -{size:g}%) exceeds {SURE:g}": (
            shown,
            Scale.around_zero(shown, "signal change (%)"),
        ),
        f"Probability that the effect is within ±{size:g}%": (
            negligible,
            Scale(0, 1, SEQUENTIAL, "probability"),
        ),
    }
    path = Path(f"{stem}_contrast-{contrast.label}_desc-maps_figure.png")
    chances = {"above": above, "below": below, "negligible": negligible}
    counts = {name: int((values > SURE).sum()) for name, values in chances.items()}
    figure = maps_figure(result.dense, rows, int(score.argmax()))
    return Entry(contrast, _save(figure, path), counts, peaks)


def _place(dense: Dense, node: int) -> str:
    element, grid = dense.elements[node], dense.grid
    for side, surface in zip(("left", "right"), grid.surfaces, strict=False):
        if element in surface.elements:
            return f"{side} vertex {np.argmax(surface.elements == element)}"
    i, j, k = grid.voxels[element]
    x, y, z = nb.affines.apply_affine(grid.affine, (i, j, k))
    return f"{x:z.0f}, {y:z.0f}, {z:z.0f} mm (voxel {i}, {j}, {k})"


def _save(figure: Figure, path: Path) -> Path:
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100, bbox_inches="tight")
    return path
