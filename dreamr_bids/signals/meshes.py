"""The cortical meshes that say which vertices of a run are neighbours."""

from pathlib import Path

import numpy as np

from dreamr_bids.dataset.files import reading
from dreamr_bids.dataset.runs import Run
from dreamr_bids.errors import InputError
from dreamr_bids.signals.headers import gifti_shape
from dreamr_bids.signals.images import load_image
from dreamr_bids.signals.templates import template_file

CORTEX = ("CIFTI_STRUCTURE_CORTEX_LEFT", "CIFTI_STRUCTURE_CORTEX_RIGHT")
# TemplateFlow's names, by space and vertices in a hemisphere.
TEMPLATES = {
    ("fsLR", 32492): "tpl-fsLR_den-32k_hemi-{}_inflated",
    ("fsLR", 59292): "tpl-fsLR_hemi-{}_den-59k_sphere",
    ("fsaverage", 40962): "tpl-fsaverage_hemi-{}_den-41k_sphere",
    ("fsaverage", 163842): "tpl-fsaverage_hemi-{}_den-164k_midthickness",
}


def find_meshes(run: Run, given: tuple[Path, ...] = ()) -> tuple[Path, ...]:
    """The left and right mesh of a surface run, and nothing for a volume."""
    if run.kind == "nifti":
        return ()
    if run.kind == "gifti":
        sizes = [gifti_shape(path)[1] for path in run.files]
    else:
        with reading(run.files[0]):
            counts = load_image(run.files[0]).header.get_axis(1).nvertices
        sizes = [counts.get(name, 0) for name in CORTEX]
    paths = given or template_meshes(str(run.space).rstrip("56"), sizes[0])
    for path, size in zip(paths, sizes, strict=True):
        if (count := len(read_mesh(path)[0])) != size:
            raise InputError(
                f"{path.name} has {count} vertices and that hemisphere of {run.name} has {size}; "
                "pass the runs' own left and right mesh with --surface-mesh."
            )
    return paths


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The points (vertices, 3) and the triangles (any, 3)."""
    image = load_image(path)
    with reading(path):
        points, faces = image.agg_data(("pointset", "triangle"))
    if not (len(points) and len(faces)):
        raise InputError(f"{path} holds no mesh; pass a .surf.gii file.")
    return points, faces


def template_meshes(space: str, size: int) -> tuple[Path, ...]:
    if (space, size) == ("fsaverage", 10242):
        from nilearn.datasets import fetch_surf_fsaverage

        bundled = fetch_surf_fsaverage("fsaverage5")
        return Path(bundled["infl_left"]), Path(bundled["infl_right"])
    if (space, size) not in TEMPLATES:
        raise InputError(
            f"No mesh is known for {space} with {size} vertices; "
            "pass the left and right .surf.gii with --surface-mesh."
        )
    name = TEMPLATES[space, size]
    query = {"atlas": None, "space": None, "desc": None, "extension": ".surf.gii"}
    query |= {"density": name.split("den-")[1].split("_")[0], "suffix": name.split("_")[-1]}
    return tuple(
        template_file(f"{name.format(side)}.surf.gii", query | {"hemi": side}) for side in "LR"
    )
