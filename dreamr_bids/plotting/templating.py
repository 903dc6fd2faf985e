"""Filling the templates of figures and pages, and embedding images in them."""

import base64
from functools import cache, partial
from typing import Any

import jinja2

from dreamr_bids import __version__


@cache
def _environment(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html", "svg"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def fill(package: str, template: str, **values: Any) -> str:
    """Fill a file in a package's `templates`. In a page or a figure, every value is escaped."""
    return _environment(package).get_template(template).render(version=__version__, **values)


draw = partial(fill, "dreamr_bids.plotting")


def data_uri(content: bytes, kind: str = "png") -> str:
    """An image as a page embeds it."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
