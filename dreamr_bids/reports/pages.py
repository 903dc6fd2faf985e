"""Pages that open offline. A participant's page joins the sections that each level writes."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from dreamr_bids import __version__
from dreamr_bids.dataset.atomic import write_text
from dreamr_bids.dataset.outputs import figures_folder, page_path


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("dreamr_bids.reports"),
        autoescape=jinja2.select_autoescape(["html", "svg"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **values: Any) -> str:
    """Fill a template. In a page or a figure, every value is escaped."""
    return _environment().get_template(template).render(version=__version__, **values)


def data_uri(content: bytes, kind: str = "png") -> str:
    """An image as a page embeds it."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def publish_section(out_dir: Path, subject: str, name: str, html: str) -> Path:
    """Store one section, and rebuild `sub-<subject>.html` from all that the participant has."""
    folder, page = figures_folder(out_dir, subject), page_path(out_dir, subject)
    write_text(folder / f"sub-{subject}_desc-{name}_section.html", html)
    paths = sorted(folder.glob("sub-*_section.html"))
    sections = [Markup(path.read_text(encoding="utf-8")) for path in paths]
    write_text(page, render("page.html", title=f"sub-{subject}", sections=sections))
    return page
