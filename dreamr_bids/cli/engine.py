"""Running a workflow in a scratch folder, and recovering what went wrong in it."""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

import nipype
from nipype.interfaces.base import Bunch

from dreamr_bids.cli.plugins import choose_plugin
from dreamr_bids.cli.settings import Settings
from dreamr_bids.derivatives.options import Resources
from dreamr_bids.errors import InputError


def execute(workflow: nipype.Workflow, settings: Settings, resources: Resources) -> dict[str, str]:
    """Run a workflow, and return the cause of each run's failure by the run's name."""
    plugin = choose_plugin(settings, resources)
    if settings.use_plugin is None and (train := workflow.get_node("train")):
        train.run_without_submitting = True  # so that it ends with this process, whatever kills it
    with _scratch(settings) as scratch:
        workflow.base_dir = str(scratch)
        workflow.config["execution"] |= {
            "crashdump_dir": str(scratch),
            "crashfile_format": "txt",
            "create_report": False,
            "poll_sleep_duration": 2 if settings.use_plugin else 0.05,
            "remove_unnecessary_outputs": False,
            "stop_on_first_crash": True,
        }
        try:
            graph = workflow.run(**plugin)
        except RuntimeError as error:
            raise _original(error) from error
        finally:
            for child in multiprocessing.active_children():
                child.terminate()
        # Only a node that was mapped over the runs has its outputs in a Bunch.
        results = [node.result.outputs for node in graph.nodes]
        shares = [share for each in results if isinstance(each, Bunch) for share in each.failures]
        return {name: cause for share in shares for name, cause in share.items()}


def _original(error: RuntimeError) -> BaseException:
    """Nipype keeps only the text of a node's traceback; recover a fault that is not a bug."""
    if re.search(r"^\s*KeyboardInterrupt$", str(error), re.MULTILINE):
        return KeyboardInterrupt()
    if found := re.search(r"dreamr_bids\.errors\.InputError: (.+)", str(error)):
        return InputError(found[1])
    if found := re.search(r"(?:\[Errno \d+\] |I/O error: )(.+)", str(error)):
        return OSError(found[1])
    return error


@contextmanager
def _scratch(settings: Settings) -> Iterator[Path]:
    """A folder of this job's own, so that jobs at once share no Nipype state.

    The sink's import indexes TemplateFlow's home, which takes seconds and crashes where that cannot
    be created. The atlas is in hand by now, so the workflow gets an empty home.
    """
    parent = settings.work_dir or settings.state_dir
    parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(prefix="job-", dir=parent, ignore_cleanup_errors=True)
    # A node that is interrupted leaves its own folder as the working one.
    with folder, patch.dict(os.environ), chdir(Path.cwd()):
        scratch = Path(folder.name)
        (scratch / "templateflow" / "empty").mkdir(parents=True)
        os.environ["TEMPLATEFLOW_HOME"] = str(scratch / "templateflow")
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
