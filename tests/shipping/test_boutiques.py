import json
import shlex
import subprocess

import boutiques
import pytest

from dreamr_bids.cli.boutiques import descriptor
from dreamr_bids.cli.parser import parse_settings


def test_the_descriptor_is_current_and_valid(checkout):
    path = checkout / "boutiques.json"
    assert json.loads(path.read_text()) == descriptor(), "run `make boutiques`"
    boutiques.bosh(["validate", str(path)])  # raises if it is not


def test_every_kind_of_value_reaches_the_parser(checkout, tmp_path):
    invocation = {
        "bids_dir": str(tmp_path / "my study"),
        "output_dir": "out",
        "analysis_level": "glm",
        "participant_label": ["01", "02"],
        "contrast": ["house > face", "mean=(a + b) / 2"],
        "epoch_window": [-2, 6.5],
        "effect_threshold": 0.25,
        "ar_order": 0,
        "dry_run": True,
    }
    arguments = ["exec", "simulate", str(checkout / "boutiques.json"), "-i", json.dumps(invocation)]
    words = shlex.split(boutiques.bosh(arguments).shell_command)[1:]
    settings, decoding = parse_settings(words), parse_settings([*words[:2], "train", *words[3:]])
    assert settings.bids_dir == tmp_path / "my study"
    assert settings.participant_label == ("01", "02")
    assert settings.contrast == ("house > face", "mean=(a + b) / 2")
    assert (decoding.epoch_window, settings.effect_threshold) == ((-2, 6.5), 0.25)
    assert (settings.ar_order, settings.dry_run) == (0, True)


@pytest.mark.usefixtures("installed_commands")
def test_bosh_launches_the_command(checkout, toy, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    invocation = {
        "bids_dir": str(toy),
        "output_dir": "out",
        "analysis_level": "extract",
        "participant_label": ["02"],
        "nprocs": 1,
    }
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    command = ["bosh", "exec", "launch", "--skip-data-collection", checkout / "boutiques.json"]
    subprocess.run([*command, "invocation.json"], cwd=tmp_path, check=True)
    assert [path.name[:6] for path in tmp_path.glob("out/*/func/*timeseries.tsv")] == ["sub-02"]
