"""The planted cohort as fMRIPrep would have left it, on nilearn's bundled template."""

import json
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np
import pandas as pd
from nilearn.datasets import load_mni152_gm_mask
from sklearn.cluster import KMeans

from dreamr_bids.atomic import replacing, write_text
from dreamr_bids.demo.planted import CLASSES, TR, PlantedCohort

SPACE = "MNI152NLin2009cAsym"
VOXEL_MM = 8
MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
NAME = "Simulated cohort with planted effects"


def atlas_path(root: Path) -> Path:
    return root / "sourcedata" / "atlas" / f"tpl-{SPACE}_atlas-demo_dseg.nii.gz"


def write_dataset(cohort: PlantedCohort, root: Path) -> None:
    """Write a raw data set with its derivatives. Its description is written last."""
    derivatives = root / "derivatives" / "fmriprep"
    atlas = _write_atlas(cohort, atlas_path(root))
    subjects = [f"sub-{number + 1:03d}" for number in range(len(cohort.labels))]
    rng = np.random.default_rng(0)
    for subject, scan in zip(subjects, cohort.scans, strict=True):
        _write_run(derivatives / subject / "func" / f"{subject}_task-blocks", scan, atlas, rng)
    people = {"participant_id": subjects, "group": np.array(CLASSES)[cohort.labels]}
    _write_table(root / "participants.tsv", pd.DataFrame(people))
    description = {"Name": NAME, "BIDSVersion": "1.11.0"}
    derived = description | {
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "fMRIPrep-style simulation"}],
    }
    write_text(derivatives / "dataset_description.json", json.dumps(derived))
    write_text(root / "dataset_description.json", json.dumps(description))


def _write_atlas(cohort: PlantedCohort, path: Path) -> nb.Nifti1Image:
    """Cut the grey matter into compact parcels, numbered from the back to the front."""
    mask = load_mni152_gm_mask(resolution=VOXEL_MM, n_iter=1)
    inside = mask.get_fdata() > 0
    count = len(cohort.networks)
    clusters = KMeans(count, n_init=1, random_state=0).fit(np.argwhere(inside).astype(float))
    labels = np.zeros(inside.shape, np.int16)
    labels[inside] = 1 + clusters.cluster_centers_[:, 1].argsort().argsort()[clusters.labels_]
    image = nb.Nifti1Image(labels, mask.affine)
    _write_image(path, image)
    regions = {
        "index": np.arange(count) + 1,
        "name": [f"parcel{number + 1:02d}" for number in range(count)],
        "network": cohort.networks + 1,
    }
    _write_table(path.with_name(path.name.replace(".nii.gz", ".tsv")), pd.DataFrame(regions))
    return image


def _write_run(
    prefix: Path, scan: np.ndarray, atlas: nb.Nifti1Image, rng: np.random.Generator
) -> None:
    """Voxels hold their parcel's signal, noise, and an artefact that the confounds explain."""
    labels = np.asarray(atlas.dataobj)
    brain, confounds = labels > 0, _confounds(len(scan), rng)
    artefact = (60 * confounds["trans_y"] + 4 * confounds["white_matter"]).to_numpy()
    voxels = (900 + 15 * scan.T + artefact)[labels[brain] - 1]
    bold = np.zeros((*labels.shape, len(scan)), np.int16)
    bold[brain] = voxels + 6 * rng.standard_normal(voxels.shape, np.float32)
    image = nb.Nifti1Image(bold, atlas.affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = TR
    stem = f"{prefix}_space-{SPACE}_desc"
    _write_image(Path(f"{stem}-preproc_bold.nii.gz"), image)
    _write_image(Path(f"{stem}-brain_mask.nii.gz"), nb.Nifti1Image(np.uint8(brain), atlas.affine))
    write_text(Path(f"{stem}-preproc_bold.json"), json.dumps({"RepetitionTime": TR}))
    _write_table(Path(f"{prefix}_desc-confounds_timeseries.tsv"), confounds)


def _confounds(frames: int, rng: np.random.Generator) -> pd.DataFrame:
    """Random walks under fMRIPrep's names, with the expansions and cosines that it adds."""
    sizes = dict.fromkeys(MOTION[:3], 0.02) | dict.fromkeys(MOTION[3:], 4e-4)
    sizes |= {"white_matter": 0.3, "csf": 0.3}
    columns: dict[str, Any] = {}
    for name, size in sizes.items():
        walk = pd.Series(rng.normal(0, size, frames).cumsum())
        for stem, values in ((name, walk), (f"{name}_derivative1", walk.diff())):
            columns |= {stem: values, f"{stem}_power2": values**2}
    columns["framewise_displacement"] = sum(
        (50 if name.startswith("rot") else 1) * columns[f"{name}_derivative1"].abs()
        for name in MOTION
    )
    for order in range(int(frames * TR / 64)):
        columns[f"cosine{order:02d}"] = np.cos(
            np.pi * (order + 1) * (np.arange(frames) + 0.5) / frames
        )
    return pd.DataFrame(columns)


def _write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.6g"))


def _write_image(path: Path, image: nb.Nifti1Image) -> None:
    with replacing(path) as partial:
        image.to_filename(partial)
