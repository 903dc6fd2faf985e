"""A mistake gets one sentence and exit code 2, before anything is written."""

import pytest


@pytest.fixture
def refused(dreamr, tmp_path, capsys):
    def run(bids, *options, level="participant"):
        out = tmp_path / "out"
        assert dreamr(bids, out, level, *options) == 2
        assert not out.exists()
        [line] = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--predict", "diagnosis"), "column diagnosis; pass --predict with one of group"),
        (("--folds", 20), "Too few participants to train"),
        (("--folds", 1), "whole number from 2"),
        (("--participant-label", "99"), "no participant 99"),
        (("--target-class", "c"), "choose from a, b"),
        (("--method", "lime"), "invalid choice"),
        (("--classifier", "resnet"), "choose stacked, bolt, connectome"),
        (("--device", "cuda:9"), "not visible"),
        (("--device", "gpu"), "choose auto, cpu"),
        (("--epoch-window", 4, 10), "needs events"),
        (("--model", "nowhere"), "has no model.json"),
        (("--use-plugin", "absent.yml"), "does not exist"),
    ],
)
def test_wrong_options(toy, refused, options, message):
    assert message in refused(toy, *options)


def test_wrong_folders(toy, tmp_path, refused, dreamr, capsys):
    assert "not a folder" in refused(tmp_path / "absent")
    assert "no sub-* folders" in refused(tmp_path)
    for out in (toy, toy / "derivatives" / "xcp_d", toy / "results"):
        assert dreamr(toy, out, "extract") == 2
        assert "the input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"regions": 10}, "(14 regions), but the data has toy (10 regions)"),
        ({"names": [f"r{n}" for n in reversed(range(14))]}, "Region 1 is r0 in the model but r13"),
        ({"trs": [3.0] * 4}, "TR of 2 s"),
    ],
)
def test_data_that_does_not_fit_the_model(
    planted, toy_out, write_series, tmp_path, refused, change, message
):
    change = dict(change)
    scans = planted.scans[:4, :, : change.pop("regions", 14)]
    bids = write_series(tmp_path / "bids", scans, list("abab"), **change)
    assert message in refused(bids, "--model", toy_out / "model")


@pytest.mark.parametrize(
    "options", [("--predict", "task"), ("--classifier", "connectome"), ("--preset", "paper")]
)
def test_options_that_contradict_the_model(toy, toy_out, refused, options):
    assert f"not with {options[1]}" in refused(toy, "--model", toy_out / "model", *options)
