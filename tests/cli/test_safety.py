"""Faults, kills, jobs at once and changed inputs: work is never lost, corrupt or stale."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from nipype import Merge, Node, Workflow

from dreamr_bids.cli.engine import execute
from dreamr_bids.steps.planning.settings import Settings
from dreamr_bids.workflows.base import identity

QUICK = ("--preset", "quick", "--folds", "3")
SERIES = "sub-05/func/sub-05_task-rest_run-01_atlas-toy_stat-mean_timeseries.tsv"


def start(*arguments, **environment):
    command = [sys.executable, "-m", "dreamr_bids.cli.main", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, start_new_session=True, **pipes)


def stamps(root, pattern="*"):
    return {path: path.stat().st_mtime_ns for path in root.rglob(pattern)}


@pytest.fixture
def copies(toy, toy_out, tmp_path):
    return shutil.copytree(toy, tmp_path / "bids"), shutil.copytree(toy_out, tmp_path / "out")


def test_a_rerun_redoes_only_what_is_missing(copies, dreamr):
    bids, out = copies
    [lost] = out.glob("sub-09/func/*fcdiff_relmat.tsv")
    lost.unlink()
    before = stamps(out, "*.tsv")
    assert dreamr(bids, out, "participant") == 0
    after = stamps(out, "*.tsv")
    assert lost in after
    assert {path.parts[-3] for path in before if before[path] != after[path]} == {"sub-09"}


def test_a_truncated_output_is_made_again(copies, dreamr):
    bids, out = copies
    [cut] = out.glob("sub-09/func/*explanation_timeseries.tsv")
    shape = pd.read_csv(cut, sep="\t").shape
    cut.write_text(cut.read_text()[:900])
    assert dreamr(bids, out, "participant", "--participant-label", "09") == 0
    assert pd.read_csv(cut, sep="\t").shape == shape


def test_a_full_disk_under_the_model_ends_with_its_cause(
    toy, tmp_path, dreamr, capsys, monkeypatch
):
    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert dreamr(toy, tmp_path, "train", *QUICK, "--classifier", "connectome") == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("dreamr: error: No space left")
    assert not (tmp_path / "model").exists()


def test_kills_leave_whole_files_and_a_rerun_finishes(
    toy, toy_out, tmp_path, assert_same_explanations
):
    arguments = (toy, tmp_path, "participant", *QUICK, "--nprocs", 2, "--omp-nthreads", 1)
    for moment in ("sub-*/func/*.tsv", ".work/checkpoints/*/*fraction 2*", "sub-*/func/*fcdiff*"):
        job = start(*arguments)
        while not any(tmp_path.glob(moment)):
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.005)
        os.killpg(job.pid, signal.SIGKILL)
        printed = job.communicate()[0]
        for path in tmp_path.glob("sub-*/func/*"):
            reference = toy_out / path.relative_to(tmp_path)
            if path.suffix == ".tsv":
                assert pd.read_csv(path, sep="\t").shape == pd.read_csv(reference, sep="\t").shape
            else:
                assert (
                    json.loads(path.read_text()).keys() == json.loads(reference.read_text()).keys()
                )
    assert "resumed at step" in printed
    job = start(*arguments)
    printed = job.communicate()[0]
    assert job.returncode == 0, printed
    assert "nipype" not in printed
    assert assert_same_explanations(tmp_path, toy_out) == 24


def test_eight_jobs_at_once_train_one_model_and_agree_with_one_job(
    toy, toy_out, tmp_path, assert_same_explanations
):
    before, out = stamps(toy), tmp_path / "out"
    home = tmp_path / "not-a-folder"  # nobody, not even root, can create anything under it
    home.touch()
    nowhere = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TEMPLATEFLOW_HOME"), str(home / "x")
    )
    jobs = []
    for first in range(1, 25, 3):
        labels = [f"{number:02d}" for number in range(first, first + 4) if number <= 24]
        options = (*QUICK, "--nprocs", 1, "--participant-label", *labels)
        jobs.append(start(toy, out, "participant", *options, **nowhere))
    printed = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0] * 8, printed
    assert sum("prior fraction 1" in each for each in printed) == 1
    assert assert_same_explanations(out, toy_out) == 24
    assert stamps(toy) == before


def test_bad_runs_fail_by_name_and_the_others_finish(copies, tmp_path, dreamr, capsys):
    bids, model = copies[0], copies[1] / "model"
    cut = bids / "derivatives/xcp_d" / SERIES
    cut.write_text(cut.read_text()[:-150])
    link = Path(str(cut).replace("sub-05", "sub-06"))
    link.unlink()
    link.symlink_to("not-fetched")
    assert dreamr(bids, tmp_path / "new", "participant", "--model", model) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "sub-05_task-rest_run-01" in first
    assert "sub-06_task-rest_run-01" in second
    assert "datalad get" in second
    assert len(list((tmp_path / "new").glob("sub-*.html"))) == 22


@pytest.mark.parametrize(
    ("marker", "failed"), [("sub-03", "sub-03_task"), ("<html", "sub-01.html")]
)
def test_a_full_disk_fails_by_name(
    toy, toy_out, tmp_path, dreamr, capsys, monkeypatch, marker, failed
):
    write = Path.write_text

    def write_half(path, text, **options):
        if marker in text and ".work" not in path.parts:
            write(path, text[: len(text) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, text, **options)

    monkeypatch.setattr(Path, "write_text", write_half)
    options = ("--model", toy_out / "model", "--participant-label", "01", "03")
    assert dreamr(toy, tmp_path, "participant", *options) == 1
    assert any(
        failed in line and "No space left" in line for line in capsys.readouterr().err.splitlines()
    )
    assert len(list(tmp_path.glob("sub-01/func/*"))) == 18
    assert not list(tmp_path.glob(f"**/{failed}*"))
    assert not list(tmp_path.glob(".partial*"))


def test_changed_data_is_extracted_again_and_stops_the_stale_model(copies, dreamr, capsys):
    bids, out = copies
    source = bids / "derivatives/xcp_d" / SERIES
    source.touch()
    assert dreamr(bids, out, "participant", "--participant-label", "05") == 0
    pd.read_csv(source, sep="\t")[:60].to_csv(source, sep="\t", index=False)
    model = stamps(out / "model")
    for level in ("participant", "train"):
        assert dreamr(bids, out, level) == 2
    assert "the data of sub-05_task-rest_run-01 has changed" in capsys.readouterr().err
    assert stamps(out / "model") == model

    assert (
        dreamr(bids, out, "participant", "--participant-label", "05", "--model", out / "model") == 0
    )
    assert {len(pd.read_csv(p, sep="\t")) for p in out.glob("sub-05/func/*timeseries.tsv")} == {60}


def test_changed_labels_or_options_stop_the_stale_model(copies, dreamr, capsys):
    bids, out = copies
    for option in (("--random-seed", 3), ("--dummy-scans", 2), ("--folds", 4)):
        assert dreamr(bids, out, "participant", *option) == 2
        assert option[0] in capsys.readouterr().err
    people = pd.read_csv(bids / "participants.tsv", sep="\t")
    people.assign(group=people.group.map({"a": "b", "b": "a"})).to_csv(
        bids / "participants.tsv", sep="\t", index=False
    )
    assert dreamr(bids, out, "participant") == 2
    assert "class or group of sub-01" in capsys.readouterr().err

    shutil.rmtree(out / "model")
    assert dreamr(bids, out, "participant", *QUICK, "--classifier", "connectome") == 0
    assert len(list(out.glob("sub-*/func/*fcdiff_relmat.tsv"))) == 24  # none of the old targets


def test_a_changed_option_extracts_again(toy, tmp_path, dreamr):
    for dummy_scans in (0, 5):
        assert (
            dreamr(
                toy, tmp_path, "extract", "--participant-label", "05", "--dummy-scans", dummy_scans
            )
            == 0
        )
        assert len(pd.read_csv(tmp_path / SERIES, sep="\t")) == 80 - dummy_scans


def test_a_strangers_model_cannot_name_code_to_run(copies, tmp_path, dreamr, capsys):
    bids, out = copies
    script = tmp_path / "stranger.py"
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    card = json.loads((out / "model/model.json").read_text())
    card |= {"Classifier": f"{script}:make", "Probe": {"Frames": 80, "Logits": [0.0] * 6}}
    (out / "model/model.json").write_text(json.dumps(card))
    assert dreamr(bids, out, "participant") == 2
    dreamr(bids, out, "train")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="it needs /proc")
def test_a_killed_worker_ends_the_job_with_advice(toy, toy_out, tmp_path):
    job = start(toy, tmp_path, "participant", "--model", toy_out / "model", "--nprocs", 2)
    while not any(tmp_path.glob("sub-*/func/*.tsv")):
        assert job.poll() is None, job.stdout.read()
        time.sleep(0.005)
    for child in Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split():
        if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes():
            os.kill(int(child), signal.SIGKILL)
    printed = job.communicate(timeout=60)[0]
    assert job.returncode == 1
    assert printed.splitlines()[-1].startswith("dreamr: error: A worker was killed")


class Unsaved(Node):
    """As on a full disk: it fails, and the result that it leaves is cut short."""

    def run(self, updatehash=False):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @property
    def result(self):
        raise EOFError("half a result")


def test_a_worker_that_cannot_save_its_result_ends_the_job(tmp_path):
    (plugin := tmp_path / "plugin.yml").write_text(
        "plugin: MultiProc\nplugin_args: {mp_context: fork}"
    )
    settings = Settings(
        bids_dir=tmp_path, output_dir=tmp_path, analysis_level="extract", use_plugin=plugin
    )
    workflow = Workflow("host")
    workflow.connect(Unsaved(Merge(1), "step"), "out", identity("outputnode", "out"), "out")
    with pytest.raises(RuntimeError, match="half a result"):
        execute(workflow, settings, 2, "out")


def test_a_folder_name_need_not_be_unicode(toy, tmp_path, dreamr):
    bids = shutil.copytree(toy, tmp_path / os.fsdecode(b"caf\xe9"))
    assert dreamr(bids, tmp_path / "out", "extract", "--participant-label", "05") == 0
    assert (tmp_path / "out" / SERIES).is_file()
