"""The size of a run, without reading its data."""

from contextlib import suppress
from math import prod
from pathlib import Path
from xml.etree.ElementTree import iterparse

import nibabel as nb

from dreamr_bids.dataset.files import reading
from dreamr_bids.dataset.limits import LIMITS, check_limit
from dreamr_bids.dataset.runs import Run
from dreamr_bids.errors import InputError
from dreamr_bids.signals.images import load_image
from dreamr_bids.signals.tabular import read_header

REMEDIES = {
    "frames": "split it into several runs",
    "regions": "use a coarser atlas",
    "voxels": "resample it to larger voxels",
}


def check_run(run: Run) -> None:
    """Refuse a run that is past the limits. A damaged one is left to fail when it is read."""
    sizes = {}
    with suppress(InputError):
        sizes = sizes_of(run.kind, run.files[0])
    for what, count in sizes.items():
        check_limit(what, count, run.name, REMEDIES[what])


def gifti_shape(path: Path) -> tuple[int, int]:
    """Frames and vertices, from the start of the XML."""
    with reading(path), path.open("rb") as file:
        elements = (element for _, element in iterparse(file, events=["start"]))
        arrays = int(next(elements).attrib["NumberOfDataArrays"])
        first = next(element for element in elements if element.tag == "DataArray").attrib
        return arrays * int(first.get("Dim1", 1)), int(first["Dim0"])


def sizes_of(kind: str, path: Path) -> dict[str, int]:
    if kind == "nifti":
        shape = load_image(path).shape
        return {"frames": prod(shape[3:]), "voxels": prod(shape[:3])}
    if kind == "gifti":
        return {"frames": gifti_shape(path)[0]}
    with reading(path), path.open("rb") as file:
        if kind == "cifti":  # Loading the image would parse a megabyte of XML.
            header = nb.Nifti2Header(file.read(nb.Nifti2Header.sizeof_hdr), check=False)
            return {"frames": int(header["dim"][5])}
        sizes = {"regions": len(read_header(path))}
        # A cell takes two bytes at least, so the lines of a smaller file need no counting.
        if path.stat().st_size > 2 * sizes["regions"] * LIMITS["frames"]:
            sizes["frames"] = sum(1 for _ in file) - 1
        return sizes
