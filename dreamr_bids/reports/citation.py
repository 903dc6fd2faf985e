"""logs/CITATION.md: methods paragraphs with references, made from what really ran.

The explanations and the GLM each have a part, which leaves the other's as it is.
"""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from dreamr_bids.bayes.design import CUTOFF
from dreamr_bids.bayes.options import GlmOptions
from dreamr_bids.dataset.atomic import write_text
from dreamr_bids.dataset.files import read_json
from dreamr_bids.dataset.outputs import sidecar_path
from dreamr_bids.explain.methods import NAMES
from dreamr_bids.models.card import Card
from dreamr_bids.reports.pages import render

CITATION = "logs/CITATION.md"
GLM_HEADING = "# Methods of the GLM\n"

Methods = tuple[str, list[str]]  # a paragraph and its references


def cite_explanations(out_dir: Path, card: Card, methods: Iterable[str]) -> Methods:
    """Also describe what the group level has summarised, so that a later job does not drop it."""
    summary = out_dir / "group" / "methods.tsv"
    grouped = summary.exists() and read_json(sidecar_path(summary)).get("Model") == card.weights
    used = {*methods, *(pd.read_csv(summary, sep="\t")["method"] if grouped else ())}
    text = render("citation.md", card=card, methods=[n for n in NAMES if n in used], group=grouped)
    _write(out_dir, text, _read(out_dir)[1])
    return _split(text)


def cite_glm(out_dir: Path, options: GlmOptions) -> Methods:
    text = GLM_HEADING + render("citation_glm.md", options=options, cutoff=CUTOFF)
    _write(out_dir, _read(out_dir)[0], text)
    return _split(text)


def _read(out_dir: Path) -> tuple[str, str]:
    path = out_dir / CITATION
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    explanations, heading, glm = text.partition(GLM_HEADING)
    return explanations, heading + glm


def _write(out_dir: Path, *parts: str) -> None:
    write_text(out_dir / CITATION, "\n\n".join(part.strip() for part in parts if part) + "\n")


def _split(text: str) -> Methods:
    paragraph, references = text.partition("\n")[2].rsplit("\n# References", 1)
    return paragraph, [line.removeprefix("- ") for line in references.splitlines()[1:] if line]
