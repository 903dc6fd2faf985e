"""Files from TemplateFlow."""

import os
from pathlib import Path
from typing import Any

from dreamr_bids.errors import InputError


def template_file(name: str, query: dict[str, Any]) -> Path:
    """The file of this name, which `query` fetches if it is not there yet."""
    folder = name.split("_")[0]
    home = Path(os.environ.get("TEMPLATEFLOW_HOME") or "~/.cache/templateflow").expanduser()
    # Importing TemplateFlow writes to its home and a query indexes all of it, so a file that is
    # already there is simply used. Files that are yet to be downloaded are empty.
    if (path := home / folder / name).is_file() and path.stat().st_size:
        return path
    template = folder.removeprefix("tpl-")
    try:
        from templateflow import api

        return Path(api.get(template, raise_empty=True, **query))
    except Exception as error:  # TemplateFlow raises bare Exception, among others.
        arguments = ", ".join(f"{key}={value!r}" for key, value in query.items())
        raise InputError(
            f"{name} is not in {home} and could not be fetched; with TEMPLATEFLOW_HOME set to a "
            "folder you can write, run this once on a machine with internet access: python -c "
            f'"from templateflow import api; api.get({template!r}, {arguments})".'
        ) from error
