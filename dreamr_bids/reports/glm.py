"""A first-level model, as a section of its participant's page."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dreamr_bids.bayes.posterior import Effect
from dreamr_bids.dataset.samples import participant_of
from dreamr_bids.derivatives.glm import BASELINE, SURE, StoredGlm, statmap_ending
from dreamr_bids.derivatives.names import extended
from dreamr_bids.derivatives.store import Output, Provenance, fingerprint, read_current, write
from dreamr_bids.plotting.glm import design_figure, maps_figure
from dreamr_bids.plotting.panels import SEQUENTIAL, Scale
from dreamr_bids.plotting.templating import data_uri
from dreamr_bids.reports.citation import cite_glm
from dreamr_bids.reports.pages import render, section_path, write_page
from dreamr_bids.signals.formats import image_format
from dreamr_bids.signals.images import Files
from dreamr_bids.signals.voxelwise import Masked, find_meshes, read_mesh

EMBEDDED = 12  # contrasts whose figure is on the page; the others' are files only


def report_glm(stored: StoredGlm, meshes: Files, out_dir: Path) -> Path:
    """Draw a model's section, unless it is up to date, and return the participant's page."""
    subject, summary = participant_of(stored.name), stored.summary
    paragraph, _ = cite_glm(out_dir, summary)
    path = section_path(out_dir, subject, "glm" + re.sub(r"[_-]", "", stored.name))
    inputs = (summary.to_json(),)
    if not read_current(path, Provenance, inputs):
        stem = path.with_name(stored.name)
        design = design_figure(stored.designs(), summary)
        figures = [
            _png(design, extended(stem, "desc-design_figure.png")),
            *(
                _png(figure, extended(stem, f"contrast-{label}_desc-maps_figure.png"))
                for label, figure in _maps_figures(stored, meshes)
            ),
        ]
        html = render(
            "glm.html",
            name=stored.name,
            fit=summary,
            design=figures[0],
            entries=list(zip(summary.contrasts, figures[1:], strict=True)),
            out_dir=out_dir,
            data_uri=data_uri,
            sure=SURE,
            embedded=EMBEDDED,
            paragraph=paragraph,
        )
        write([*figures, Output(path, html, Provenance(fingerprint=fingerprint(inputs)))], out_dir)
    return write_page(out_dir, subject)


def _maps_figures(stored: StoredGlm, meshes: Files) -> Iterator[tuple[str, Figure]]:
    """By the label of each contrast."""
    summary, files = stored.summary, stored.image(BASELINE)
    images, size = image_format(summary.kind), summary.effect_threshold
    shapes = map(read_mesh, find_meshes(summary.kind, files, summary.space, meshes))
    grid = images.read_grid(files, list(shapes))
    [baseline] = images.read_elements(files, np.arange(len(grid.voxels)))
    fitted = Masked(grid, np.flatnonzero(baseline))
    for contrast in summary.contrasts:
        paths = (stored.image(statmap_ending(contrast.label, stat)) for stat in ("effect", "sd"))
        effect = Effect(*(images.read_elements(each, fitted.elements)[0] for each in paths))
        beyond = np.maximum(effect.above(size), effect.below(-size))
        shown = np.where(beyond > SURE, effect.mean, np.nan)
        rows = {
            f"Effect, where P(above {size:g}%) or P(below -{size:g}%) exceeds {SURE:g}": (
                shown,
                Scale.around_zero(shown, "signal change (%)"),
            ),
            f"Probability that the effect is within ±{size:g}%": (
                effect.negligible(size),
                Scale(0, 1, SEQUENTIAL, "probability"),
            ),
        }
        focus = int(effect.beyond(size).argmax())
        yield contrast.label, maps_figure(fitted, baseline[fitted.elements], rows, focus)


def _png(figure: Figure, path: Path) -> Output:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, bbox_inches="tight")
    return Output(path, content.getvalue())
