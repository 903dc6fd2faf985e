"""What a release stored opens in every later one. Add a folder for each format; change none.

Each holds a tiny model of simulated scans, one of those scans, and the derivatives made from it.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from dreamr_bids.derivatives.catalogue import list_counterfactuals, read_explanations
from dreamr_bids.models.card import FORMAT_VERSION, read_card
from dreamr_bids.models.store import load_model, save_model
from dreamr_bids.reports.citation import cite_only

FORMATS = [Path(__file__).with_name(f"format-{n}") for n in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("stored", FORMATS)
def test_a_released_model_opens_whole(stored, tmp_path):
    card = read_card(stored / "model")
    save_model(load_model(stored / "model", card, torch.device("cpu")), card, tmp_path / "model")
    ours, theirs = (load_file(root / "model/weights.safetensors") for root in (tmp_path, stored))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert {key.split(".")[0] for key in theirs} >= {"folds", "distilled", "unfractioned"}
    assert (
        json.loads(card.to_json()).items()
        >= json.loads((stored / "model/model.json").read_text()).items()
    )


@pytest.mark.parametrize("stored", FORMATS)
def test_a_released_model_explains_as_it_did(stored, tmp_path, dreamr):
    assert dreamr(stored / "bids", tmp_path, "participant", "--model", stored / "model") == 0
    card = read_card(stored / "model")
    [then], [now] = (
        read_explanations(list_counterfactuals(out), card) for out in (stored / "out", tmp_path)
    )
    assert now.sidecar.probability_before == pytest.approx(
        then.sidecar.probability_before, abs=1e-4
    )
    changes = (each.read("explanation").ravel() for each in (then, now))
    assert np.corrcoef(*changes)[0, 1] > 0.99


@pytest.mark.parametrize("stored", FORMATS)
def test_a_released_model_is_described_as_it_was_trained(stored, tmp_path):
    card = read_card(stored / "model")
    assert "progressively distilled" in cite_only(tmp_path, card, ["dreamr"])[0]
    assert "prior" not in cite_only(tmp_path, card, ["gradient"])[0]
