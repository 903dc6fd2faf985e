"""The names of the outputs, and their sidecars."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bids.layout.writing import build_path

from dreamr_bids.dataset.files import read_json
from dreamr_bids.dataset.runs import Run
from dreamr_bids.errors import InputError

# `scan` is the input's own entities as one piece, so they keep their spelling and their order.
OWN_ENTITIES = ("hemi", "atlas", "method", "target", "contrast", "stat", "desc")
ENTITIES = ("subject", "session", "scan", *OWN_ENTITIES, "suffix", "extension")
PATTERN = (
    "sub-{subject}[/ses-{session}]/func/{scan}"
    + "".join(f"[_{name}-{{{name}}}]" for name in OWN_ENTITIES)
    + "_{suffix}{extension}"
)


@dataclass(frozen=True, eq=False)
class Product:
    """One output: the text of a table, or a nibabel image, with its sidecar."""

    entities: dict[str, str]
    content: Any
    sidecar: dict[str, Any] = field(default_factory=dict)


def entities_of(run: Run, **entities: str) -> dict[str, str]:
    session = {"session": run.session} if run.session else {}
    return {"subject": run.subject, **session, "scan": run.name, **entities}


def image_products(
    entities: dict[str, str], images: dict[str, Any], sidecar: dict[str, Any]
) -> list[Product]:
    """Products for images keyed by their ending, in which `.L.func.gii` means `hemi-L`."""
    products = []
    for ending, image in images.items():
        named = {"extension": ending}
        if ending.endswith(".func.gii"):
            named = {"hemi": ending[1], "extension": ".func.gii"}
        products.append(Product(entities | named, image, sidecar))
    return products


def output_path(out_dir: Path, entities: dict[str, str]) -> Path:
    return out_dir / build_path(entities, [PATTERN])


def sidecar_path(path: Path) -> Path:
    return path.with_name(path.name.split(".")[0] + ".json")


def read_sidecar(path: Path) -> dict[str, Any]:
    """An output's sidecar. One that is missing or damaged is empty, so it vouches for nothing."""
    with suppress(InputError):
        return read_json(sidecar_path(path))
    return {}


def figures_folder(out_dir: Path, subject: str) -> Path:
    return out_dir / f"sub-{subject}" / "figures"


def page_path(out_dir: Path, subject: str) -> Path:
    return out_dir / f"sub-{subject}.html"
