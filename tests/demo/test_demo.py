import json
import re

import nibabel as nb
import numpy as np
import pandas as pd
import pytest
from bids import BIDSLayout

from dreamr_bids.cli.demo import main
from dreamr_bids.demo.dataset import atlas_path
from dreamr_bids.demo.planted import plant, score


def test_the_planted_truth_is_the_real_class_difference():
    cohort = plant(participants=1000, regions=18)
    fc = np.array([np.corrcoef(scan.T) for scan in cohort.scans])
    difference = fc[cohort.labels == 1].mean(0) - fc[cohort.labels == 0].mean(0)
    np.testing.assert_allclose(difference, cohort.connectivity, atol=0.03)


def test_noise_recovers_nothing():
    cohort, rng = plant(participants=4), np.random.default_rng(0)
    found = score(
        cohort, rng.standard_normal((4, 160, 48)), rng.standard_normal((4, 48, 48)), np.ones(4)
    )
    assert max(found.edges, found.regions) < 0.75


def test_the_demo_recovers_the_planted_effects(tmp_path, capsys):
    assert main([str(tmp_path), "--preset", "quick"]) == 0
    printed = capsys.readouterr().out
    assert "SIMULATED" in printed
    areas = re.findall(r"ROC area (\d\.\d+)", printed)
    assert len(areas) == 2
    assert min(map(float, areas)) > 0.9

    # The map on the brain holds each region's root-mean-square change.
    func = tmp_path / "out" / "sub-001" / "func"
    [image], [change] = func.glob("*boldmap.nii.gz"), func.glob("*explanation_timeseries.tsv")
    rms = np.sqrt((pd.read_csv(change, sep="\t") ** 2).mean())
    atlas = nb.load(atlas_path(tmp_path / "bids"))
    expected = np.r_[0, rms][np.asarray(atlas.dataobj)]
    np.testing.assert_allclose(nb.load(image).get_fdata(), expected, atol=1e-5)
    np.testing.assert_array_equal(nb.load(image).affine, atlas.affine)
    assert json.loads(image.with_name(image.name.replace(".nii.gz", ".json")).read_text())[
        "Flipped"
    ]

    layout = BIDSLayout(tmp_path / "out", validate=False, is_derivative=True)
    assert len(layout.get(desc="counterfactual", extension=".tsv")) == 100
    page = (tmp_path / "out" / "sub-001.html").read_text()
    for title in ("Original", "Counterfactual", "Difference", "in connectivity", "by region"):
        assert title in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


@pytest.mark.parametrize("name", ["dataset_description.json", "participants.tsv"])
def test_the_demo_never_writes_over_real_data(tmp_path, name):
    (tmp_path / "bids").mkdir()
    (tmp_path / "bids" / name).write_text("{}")
    assert main([str(tmp_path)]) == 2
    assert [path.name for path in (tmp_path / "bids").iterdir()] == [name]
