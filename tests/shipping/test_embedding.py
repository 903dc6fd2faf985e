import json
import shutil
import subprocess
import sys

import pytest

# A new interpreter, since most changes to global state are made once, by an import.
HOST = """
import copy, json, logging, os, random, runpy, signal, sys

import matplotlib, nilearn, nipype.pipeline.plugins, numpy, sklearn, torch

def state():
    loggers = [logging.getLogger(name) for name in ("", "nipype", "nipype.workflow")]
    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "matplotlib": dict(matplotlib.rcParams),
        "logging": [(each.level, each.propagate, list(each.handlers)) for each in loggers],
        "nipype": copy.deepcopy(nipype.config._sections),
        "random": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()),
    }

matplotlib.use("svg")
before = state()
runpy.run_path(sys.argv[1])["main"](sys.argv[2:])
print(json.dumps([name for name, value in state().items() if value != before[name]]))
"""


@pytest.mark.parametrize("plugin", ["Linear", "MultiProc"])
def test_the_example_matches_the_command_and_leaves_its_host_alone(
    plugin, checkout, tutorial, tmp_path, assert_same_explanations, monkeypatch
):
    # A TemplateFlow home with anything in it is not filled, and so is quick to index.
    (tmp_path / "templateflow" / "empty").mkdir(parents=True)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path / "templateflow"))
    # torch sets this when it first trains, which would hide it from the comparison.
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    example = [checkout / "examples" / "embed.py", tutorial / "study/derivatives/fmriprep"]
    example += [tutorial / "out" / "model", "out", "002", "--plugin", plugin]
    printed = subprocess.check_output([sys.executable, "-c", HOST, *example], cwd=tmp_path)
    assert json.loads(printed.splitlines()[-1]) == []
    assert assert_same_explanations(tmp_path / "out", tutorial / "out") == 1
    assert (tmp_path / "out" / "sub-002.html").is_file()


def test_the_example_stops_on_a_run_that_fails(checkout, tutorial, tmp_path):
    func = tmp_path / "fmriprep" / "sub-002" / "func"
    shutil.copytree(tutorial / "study/derivatives/fmriprep/sub-002/func", func)
    [confounds] = func.glob("*confounds_timeseries.tsv")
    confounds.write_text("trans_x\n0\n")
    example = [checkout / "examples" / "embed.py", "fmriprep", tutorial / "out/model", "out", "002"]
    ended = subprocess.run([sys.executable, *example], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "dreamr failed on {'sub-002" in ended.stderr
