import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import nibabel as nb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dreamr_bids.errors import InputError
from dreamr_bids.signals.atlas import load_atlas
from dreamr_bids.signals.regions import paint, region_centres
from dreamr_bids.signals.templates import schaefer_images


@pytest.mark.parametrize(
    "regions",
    [
        "index\tname\n20\td\n0\tBackground\n8\tc\n3\ta\n7\tb\n",
        "\ufeffMy atlas\r\n\r\nLabel; Index\r\na; 3.0\r\nb; 7\r\n;\r\nc ; 8\r\nd; 20",
    ],
)
def test_the_table_is_joined_on_the_label_value(study, regions):
    study.regions = regions
    _, atlas = study.load()
    assert (atlas.label, atlas.names, atlas.indices) == ("slabs", tuple("abcd"), (3, 7, 8, 20))


def test_a_region_that_the_image_lacks_keeps_its_column(study):
    study.regions += "5\tlost\n"
    assert "always missing: lost" in study.load()[1].notes[0]
    assert study.extract().missing.tolist() == [False, True, False, False, False]


def test_repeated_names_become_distinct(study):
    study.regions = "index\tname\tnetwork\n3\ta\tV\n7\ta\tV\n8\ta_2\tn/a\n20\tn/a\tD\n"
    _, atlas = study.load()
    assert atlas.names == ("a", "a_3", "a_2", "region20")
    assert atlas.networks == ("V", "V", "other", "D")


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ("index\tname\n3\ta\n7\tb\n8\tc\n", "starting with 20, that .* does not name"),
        ("index\tname\n3\ta\n3\tb\n", "index 3, which is repeated"),
        ("index\tcolor\n3\tred\n", "no column name"),
        ("3\ta\n7\tb\n8\tc\n20\td\n", "no header with the column index"),
        ("index\tname\n" + "".join(f"{n}\tr{n}\n" for n in range(4098)), "limit of 4096"),
    ],
    ids=["unnamed", "repeated", "nameless", "headless", "limit"],
)
def test_a_table_that_does_not_fit(study, regions, message):
    study.regions = regions
    with pytest.raises(InputError, match=message):
        study.load()


def test_atlases_that_cannot_be_used(study):
    run = study.write_run()
    with pytest.raises(InputError, match=r"in MNI152NLin2009cAsym .* fits MNI152NLin6Asym"):
        load_atlas(study.write_atlas("space-MNI152NLin6Asym_dseg.nii.gz"), [run])
    with pytest.raises(InputError, match="Schaefer450 is not known"):
        load_atlas("Schaefer450", [run])
    with pytest.raises(InputError, match=r"in fsLR \(CIFTI\)"):
        load_atlas(None, [replace(run, kind="cifti", space="fsLR")])
    path = study.write_atlas("my atlas.nii.gz")
    atlas = load_atlas(path, [run])
    assert (atlas.label, len(atlas.notes)) == ("myAtlas", 1)
    with pytest.raises(InputError, match="own space"):
        load_atlas(path, [replace(run, space="T1w", subject=subject) for subject in "12"])
    atlas.table.unlink()
    with pytest.raises(InputError, match=r"put my atlas\.tsv beside it"):
        load_atlas(path, [run])
    study.labels = study.labels / 2
    with pytest.raises(InputError, match="probabilistic"):
        study.load(run)


@pytest.fixture
def templateflow(shared, tmp_path, monkeypatch):
    """A home with the real skeleton's names, where a download copies from the shared data."""
    from templateflow import client, conf

    home = tmp_path / "templateflow"
    for path in conf.TF_HOME.glob("tpl-*/*Schaefer2018*-100[P_]*"):
        (home / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, home / path.parent.name)
    downloads = []

    def download(config, path):
        downloads.append(path.name)
        source = shared / "data/atlases" / path.name
        path.write_bytes(source.read_bytes() if source.exists() else b"surface")

    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(home))
    monkeypatch.setattr(client, "_s3_get", download)
    monkeypatch.setattr("templateflow.api.get", client.TemplateFlowClient(home).get)
    return downloads


@pytest.mark.parametrize("space", ["MNI152NLin2009cAsym", "MNI152NLin6Asym"])
def test_schaefer_is_fetched_once_for_the_runs_space(study, shared, templateflow, space):
    study.space = space
    run = study.write_run()
    atlas = load_atlas("schaefer100", [run])
    assert load_atlas("Schaefer100", [run]) == atlas
    assert templateflow == [atlas.images[0].name]
    assert atlas.images[0].name.startswith(f"tpl-{space}_")
    assert (atlas.label, len(atlas.names), len(set(atlas.networks))) == ("Schaefer100", 100, 7)
    table = pd.read_csv(next(shared.glob("data/atlases/atlas*100P*.tsv")), sep="\t")
    assert_allclose(region_centres(atlas), table[["x", "y", "z"]], atol=5)


def test_schaefer_for_surfaces_asks_for_both_hemispheres(templateflow):
    images = schaefer_images(100, "gifti", "fsaverage5")
    assert schaefer_images(100, "gifti", "fsaverage5") == images
    assert templateflow == [path.name for path in images]
    assert [path.name.split("_")[1] for path in images] == ["hemi-L", "hemi-R"]


def test_offline_the_message_says_how_to_fetch(study, tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    monkeypatch.setitem(
        sys.modules, "templateflow", SimpleNamespace(api=SimpleNamespace(get=offline))
    )
    with pytest.raises(InputError, match=r"run this once.*api\.get\('MNI152NLin2009cAsym'.*400P"):
        load_atlas(None, [study.write_run()])


def test_painting_is_on_the_runs_grid(study):
    study.bold = study.bold[::-1]
    study.affine = study.affine @ nb.affines.from_matvec(np.diag([-1, 1, 1]), (7, 0, 0))
    study.labels[:, 0] = 0
    run, atlas = study.load()
    [(ending, image)] = paint(np.array([1, 2, 3, -4]), atlas, run).items()
    assert (ending, image.get_data_dtype()) == (".nii.gz", np.float32)
    assert_allclose(image.affine, study.affine)
    assert image.get_fdata()[:, 3, 3].tolist() == [-4, -4, 3, 3, 2, 2, 1, 1]
    assert not image.get_fdata()[:, 0].any()
    assert_allclose(region_centres(atlas)[0], [-10.5, 0, -1.5])


def test_a_size_that_templateflow_has_only_for_surfaces_is_refused():
    with pytest.raises(InputError, match="Schaefer700 for surfaces only"):
        schaefer_images(700, "nifti", "MNI152NLin6Asym")
