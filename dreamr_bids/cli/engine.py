"""Running a workflow in a scratch folder, and taking its outputs or its fault."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import nipype
from nipype import Merge, Workflow

from dreamr_bids.cli.plugins import choose_plugin
from dreamr_bids.derivatives.store import read_sidecar
from dreamr_bids.interfaces.base import FAULT, Fault, restoring_environment
from dreamr_bids.steps.planning.settings import Settings
from dreamr_bids.workflows.base import brief

LEAST_ROOM = 2**20  # bytes; Nipype's own files need about as much


def execute(workflow: Workflow, settings: Settings, jobs: int, *outputs: str) -> dict[str, Any]:
    """Run a workflow on that many processes, and return these fields of its `outputnode`."""
    plugin = choose_plugin(settings, jobs)
    if settings.use_plugin is None and (train := workflow.get_node("train")):
        train.run_without_submitting = True  # so that it ends with this process, whatever kills it
    # Nipype drops an `outputnode` from the graph that it runs, so a real node takes its values.
    collect, job = brief(Merge(len(outputs), no_flatten=True), "collect"), Workflow("dreamr")
    for number, name in enumerate(outputs, start=1):
        job.connect(workflow, f"outputnode.{name}", collect, f"in{number}")
    with _scratch(settings) as scratch:
        job.base_dir = str(scratch)
        job.config["execution"] |= {
            "crashdump_dir": str(scratch),
            "crashfile_format": "txt",
            "create_report": False,
            "poll_sleep_duration": 2 if settings.use_plugin else 0.05,
            "remove_unnecessary_outputs": False,
            "stop_on_first_crash": True,
        }
        try:
            graph = job.run(**plugin)
        except RuntimeError as error:
            raise _cause(scratch) or error from None
        finally:
            for child in multiprocessing.active_children():
                child.terminate()
        [node] = (each for each in graph.nodes if each.name == collect.name)
        return dict(zip(outputs, node.result.outputs.out, strict=True))


def _cause(scratch: Path) -> BaseException | None:
    """The fault that a node recorded. Without one, either the disk is full or there is a bug."""
    for path in scratch.rglob(FAULT):
        if fault := read_sidecar(path, Fault):
            return fault.error()
    try:
        (scratch / "room").write_bytes(bytes(LEAST_ROOM))
    except OSError as error:
        return error
    return None


@contextmanager
def _scratch(settings: Settings) -> Iterator[Path]:
    """A folder of this job's own, so that jobs at once share no Nipype state."""
    parent = settings.scratch_dir
    parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(prefix="job-", dir=parent, ignore_cleanup_errors=True)
    # A node that is interrupted leaves its own folder as the working one.
    with folder, restoring_environment(), chdir(Path.cwd()):
        scratch = Path(folder.name)
        os.environ.setdefault("MPLCONFIGDIR", str(parent / "matplotlib"))
        os.environ.setdefault("LOGNAME", "dreamr")  # Nipype's cluster plugins name jobs by it
        _set_logging("INFO" if settings.verbose else "CRITICAL", scratch)
        yield scratch


def _set_logging(level: str, folder: Path) -> None:
    """Set Nipype's level here, and through a configuration file in the workers."""
    names = ("workflow", "interface", "utils")
    for name in names:
        nipype.logging.getLogger(f"nipype.{name}").setLevel(level)
    lines = ["[logging]", *(f"{name}_level = {level}" for name in names)]
    (folder / "nipype.cfg").write_text("\n".join(lines), encoding="utf-8")
    os.environ["NIPYPE_CONFIG_DIR"] = str(folder)
