"""Pieces that the workflows share."""

from typing import Any

from nipype import IdentityInterface, MapNode, Node

from dreamr_bids.derivatives.options import Resources


def identity(name: str, *fields: str) -> Node:
    return Node(IdentityInterface(fields=list(fields)), name=name)


def brief(interface: Any, name: str) -> Node:
    """A node that is too quick to be worth a job of its own."""
    return Node(interface, name=name, run_without_submitting=True)


def over_chunks(
    interface: Any, name: str, fields: list[str], resources: Resources, mem_gb: float = 1.0
) -> MapNode:
    """One node for each chunk of the runs: few and large, since each has a set-up cost.

    MultiProc would run each twice if it always ran. So it is left to Nipype's cache, and one of its
    inputs must be a `sources` file, whose name is new each time.
    """
    interface.inputs.trait_set(num_threads=resources.threads, progress=resources.progress)
    return MapNode(
        interface, fields, name, n_procs=resources.threads, mem_gb=mem_gb, overwrite=False
    )


def defined(**values: Any) -> dict[str, Any]:
    """Inputs as traits take them: a list for a tuple, and nothing for None."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None
    }


def as_inputs(options: Any, *without: str, **more: Any) -> dict[str, Any]:
    """From a dataclass whose fields have the inputs' names."""
    return defined(**{k: v for k, v in vars(options).items() if k not in without} | more)


def flatten(lists: list[list]) -> list:
    return [item for each in lists for item in each]


def merge(dictionaries: list[dict]) -> dict:
    return {key: value for each in dictionaries for key, value in each.items()}
