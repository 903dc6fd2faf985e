"""The Nipype plugin that runs a workflow: the user's, or local processes."""

from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from traceback import format_exception
from typing import Any

import nipype
import yaml
from nipype.pipeline.plugins.multiproc import MultiProcPlugin

from dreamr_bids.dataset.files import reading
from dreamr_bids.errors import InputError
from dreamr_bids.steps.planning.resources import cores
from dreamr_bids.steps.planning.settings import Settings

KILLED = "A worker was killed, most likely for its memory; run again with a lower --nprocs."


def read_plugin(settings: Settings) -> dict[str, Any] | None:
    if settings.use_plugin is None:
        return None
    with reading(settings.use_plugin):
        content = yaml.safe_load(settings.use_plugin.read_bytes())
    name = content.get("plugin") if isinstance(content, dict) else None
    if not hasattr(nipype.pipeline.plugins, f"{name}Plugin"):
        raise InputError(
            f"{settings.use_plugin} names no Nipype plugin; give it a line such as `plugin: SLURM`."
        )
    if not isinstance(arguments := content.get("plugin_args") or {}, dict):
        raise InputError(
            f"The plugin_args of {settings.use_plugin} have no names; write each as an indented "
            "line such as `n_procs: 4`."
        )
    return {"plugin": name, "plugin_args": arguments}


def choose_plugin(settings: Settings, jobs: int) -> dict[str, Any]:
    local = "Linear" if jobs == 1 else "MultiProc"
    plugin: dict[str, Any] = read_plugin(settings) or {"plugin": local, "plugin_args": {}}
    if plugin["plugin"] != "MultiProc":
        return plugin
    # CUDA cannot start in a forked process.
    arguments = {"n_procs": cores(settings), "mp_context": "spawn", "raise_insufficient": False}
    return {"plugin": _MultiProc(plugin_args=arguments | plugin["plugin_args"])}


class _MultiProc(MultiProcPlugin):
    """The stock plugin waits for ever once a worker has been killed, or cannot save its result."""

    def run(self, *arguments: Any, **options: Any) -> None:
        try:
            super().run(*arguments, **options)
        except Exception as error:
            if self.pool._broken:
                raise ChildProcessError(KILLED) from error
            raise

    def _async_callback(self, future: Future) -> None:
        if not (future.cancelled() or future.exception()):
            super()._async_callback(future)

    def _get_result(self, taskid: int) -> Any:
        if self.pool._broken:
            raise BrokenProcessPool
        if (future := self._task_obj[taskid]).done() and (error := future.exception()):
            return {"result": None, "traceback": format_exception(error), "taskid": taskid}
        return super()._get_result(taskid)
