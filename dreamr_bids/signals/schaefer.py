"""The Schaefer atlases, from TemplateFlow."""

from pathlib import Path

from dreamr_bids.errors import InputError
from dreamr_bids.signals.templates import template_file

ATLAS = "Schaefer2018"
VOLUME_SIZES = (100, 200, 300, 400, 500, 600, 800, 1000)  # TemplateFlow has no others


def schaefer_images(size: int, kind: str, space: str) -> tuple[Path, ...]:
    """The label volume for an MNI space, or the two hemispheres of fsaverage."""
    if kind == "nifti":
        if size not in VOLUME_SIZES:
            raise InputError(
                f"TemplateFlow has Schaefer{size} for surfaces only; choose a size from "
                f"{', '.join(map(str, VOLUME_SIZES))}, or give --atlas a file."
            )
        desc = f"{size}Parcels7Networks"
        name = f"tpl-{space}_res-02_atlas-{ATLAS}_desc-{desc}_dseg.nii.gz"
        return (template_file(name, {"atlas": ATLAS, "resolution": 2, "desc": desc}),)
    end = f"den-164k_atlas-{ATLAS}_seg-7n_scale-{size}_dseg.label.gii"
    query = {"atlas": ATLAS, "segmentation": "7n", "scale": str(size), "extension": ".label.gii"}
    return tuple(
        template_file(f"tpl-fsaverage_hemi-{side}_{end}", query | {"hemi": side}) for side in "LR"
    )
