"""group.html, and its figures as files."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from dreamr_bids.dataset.atomic import write_text
from dreamr_bids.explain.metrics import correlation
from dreamr_bids.group.analysis import GroupResult
from dreamr_bids.group.maps import FLAGGED, CohortMap
from dreamr_bids.group.outputs import feature_tables, stem_of
from dreamr_bids.reports import group_figures
from dreamr_bids.reports.citation import cite_only
from dreamr_bids.reports.pages import data_uri, render

TOP = 10
PAGE_BYTES = 4_000_000  # for figures; the rest are files only
DRAWN = {
    "brain": group_figures.brain_figure,
    "connectome": group_figures.connectome_figure,
    "matrices": group_figures.matrix_figure,
}


@dataclass(frozen=True)
class Picture:
    file: str
    source: str | None  # a data URI, while the page has room


@dataclass(frozen=True, eq=False)
class Section:
    map: CohortMap
    stem: str
    counts: dict[str, tuple[int, int]]  # flagged and all, by kind of feature
    top: dict[str, pd.DataFrame]
    pictures: dict[str, Picture]
    glm_correlation: float | None


class _Gallery:
    """Saves figures, and embeds them until the page is full."""

    def __init__(self, out_dir: Path) -> None:
        self.out_dir, self.room = out_dir, PAGE_BYTES
        self.folder = out_dir / "group" / "figures"
        for stale in self.folder.glob("method-*_figure.svg"):
            stale.unlink()

    def add(self, name: str, svg: str) -> Picture:
        path = self.folder / f"{name}_figure.svg"
        write_text(path, svg)
        source = data_uri(svg.encode(), "svg+xml")
        self.room -= len(source)
        return Picture(path.relative_to(self.out_dir).as_posix(), source if self.room > 0 else None)


def report_group(result: GroupResult, out_dir: Path) -> Path:
    """Write the page of a result whose tables are in `group/` already."""
    gallery = _Gallery(out_dir)
    curves = gallery.add("training", group_figures.curves_figure(result.card.curves))
    sections = [_section(each, result, gallery) for each in result.maps]
    paragraph, references = cite_only(out_dir, result.card, set(result.methods["method"]))
    html = render(
        "group.html",
        result=result,
        sections=sections,
        curves=curves,
        threshold=FLAGGED,
        paragraph=paragraph,
        references=references,
    )
    page = out_dir / "group.html"
    write_text(
        page,
        render("page.html", title=f"Group report: {result.card.predict}", sections=[Markup(html)]),
    )
    return page


def _section(each: CohortMap, result: GroupResult, gallery: _Gallery) -> Section:
    features, stem = result.features, stem_of(each, result.card.classes)
    tables = feature_tables(each, features)
    drawn = {name: draw(each, features) for name, draw in DRAWN.items()}
    glm = each.real.glm
    return Section(
        each,
        stem,
        {kind: (int(table["flagged"].sum()), len(table)) for kind, table in tables.items()},
        {
            kind: table.assign(size=table["effect"].abs()).nlargest(TOP, ["flagged", "size"])
            for kind, table in tables.items()
        },
        {name: gallery.add(f"{stem}_desc-{name}", svg) for name, svg in drawn.items() if svg},
        None if glm is None else correlation(each.effect[features.regions], glm),
    )
