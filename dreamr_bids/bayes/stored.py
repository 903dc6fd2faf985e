"""A first-level model's files on disk, and whether they are up to date."""

from pathlib import Path

from dreamr_bids.bayes.plan import Model
from dreamr_bids.bayes.products import STATS, design_entities, statmap_entities
from dreamr_bids.dataset.outputs import image_products, output_path, read_sidecar
from dreamr_bids.derivatives.series import source_uri

ENDINGS = {"nifti": [".nii.gz"], "cifti": [".dscalar.nii"], "gifti": [".L.func.gii", ".R.func.gii"]}


def stored_files(model: Model, out_dir: Path) -> list[Path]:
    """The design tables and then the maps, if every one is there and from this very fit."""
    wanted: dict[Path, str | None] = {
        output_path(out_dir, design_entities(run)): None for run in model.runs
    }
    images = dict.fromkeys(ENDINGS[model.runs[0].kind])
    for contrast in model.contrasts:
        for stat in STATS:
            for product in image_products(statmap_entities(model, contrast, stat), images, {}):
                wanted[output_path(out_dir, product.entities)] = contrast.expression
    for path, expression in wanted.items():
        found = read_sidecar(path)
        same = (found.get("Fingerprint"), found.get("Contrast")) == (model.fingerprint, expression)
        if not (same and path.exists()):
            return []
    return list(wanted)


def other_fits(model: Model, out_dir: Path) -> list[Path]:
    """The sidecars of effect maps that were made from these runs with other inputs or options."""
    folder = output_path(out_dir, design_entities(model.runs[0])).parent
    sidecars = {
        path: read_sidecar(path) for path in sorted(folder.glob("*_stat-effect_statmap.json"))
    }
    data = {source_uri(run.files[0]) for run in model.runs}
    return [
        path
        for path, found in sidecars.items()
        if found.get("Fingerprint") != model.fingerprint and data & {*found.get("Sources", ())}
    ]
