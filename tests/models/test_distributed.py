"""Two processes under torchrun, on the loopback address, against one."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from dreamr_bids.errors import InputError
from dreamr_bids.models.training.distributed import join_torchrun

SHARED_BATCHES = """
import dataclasses, sys
from dreamr_bids.cli.main import main
from dreamr_bids.models.presets import PRESETS

PRESETS["quick"] = dataclasses.replace(PRESETS["quick"], large=True, gaussian_start=False)
if __name__ == "__main__":
    sys.exit(main())
"""


def torchrun(ranks, *command):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    done = subprocess.run(
        [*launcher, *map(str, command)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Held-out balanced accuracy") == 1
    return done.stderr


def weights(out):
    return load_file(out / "model" / "weights.safetensors")


@pytest.fixture
def options():
    return (
        "train",
        "--preset",
        "quick",
        "--classifier",
        "bolt",
        "--folds",
        3,
        "--device",
        "cpu",
        "--nprocs",
        1,
    )


def test_ranks_share_the_folds_and_fractions(toy, tmp_path, options, dreamr):
    printed = torchrun(2, "-m", "dreamr_bids.cli.main", toy, tmp_path / "two", *options)
    assert dreamr(toy, tmp_path / "one", *options) == 0
    assert [printed.count(f"classifier fold {fold}:") for fold in (1, 2, 3)] == [1, 1, 1]
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"))


def test_ranks_share_the_batches_of_a_large_preset(toy, tmp_path, options):
    (script := tmp_path / "large.py").write_text(SHARED_BATCHES)
    torchrun(2, script, toy, tmp_path / "two", *options)
    subprocess.run(
        [sys.executable, *map(str, (script, toy, tmp_path / "one", *options))], check=True
    )
    one, two = weights(tmp_path / "one"), weights(tmp_path / "two")
    assert any(key.startswith("distilled.") for key in one)
    torch.testing.assert_close(two, one, atol=5e-3, rtol=0)


def test_more_ranks_than_gpus_are_refused(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "99")
    with pytest.raises(InputError, match="more ranks"), join_torchrun(torch.device("cuda")):
        pass
