"""Between the runs and labels that workflows are given in Python, and the files that nodes take."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from nipype.interfaces.base import File, TraitedSpec, traits

from dreamr_bids.dataset.labels import Labels
from dreamr_bids.dataset.runs import Run, read_run
from dreamr_bids.dataset.samples import participant_of
from dreamr_bids.derivatives.names import run_of
from dreamr_bids.derivatives.sources import Sources
from dreamr_bids.interfaces.base import Step
from dreamr_bids.signals.regions import Atlas

Item = TypeVar("Item")


class _DescribeRunInputSpec(TraitedSpec):
    bold = File(
        exists=True, mandatory=True, desc="preprocessed BOLD data, with its sidecar beside it"
    )
    mask = File(exists=True, desc="its brain mask")
    confounds = File(exists=True, desc="its confounds table")


class _DescribeRunOutputSpec(TraitedSpec):
    runs = traits.List(traits.Instance(Run), desc="the one run, as the workflows take it")


class DescribeRun(Step):
    """Turns the files of a host workflow into a run."""

    input_spec = _DescribeRunInputSpec
    output_spec = _DescribeRunOutputSpec

    def work(self) -> dict[str, Any]:
        return {
            "runs": [read_run(Path(self.inputs.bold), self.path("mask"), self.path("confounds"))]
        }


class _ListSourcesInputSpec(TraitedSpec):
    runs = traits.List(traits.Instance(Run), mandatory=True)
    atlas = traits.Instance(Atlas)
    events = traits.Dict(traits.Str, File, desc="the events table, by run")
    jobs = traits.Int(1, usedefault=True)


class _ListSourcesOutputSpec(TraitedSpec):
    sources = File(desc="all the runs")
    chunks = traits.List(File, desc="the same, in at most `jobs` files")


class ListSources(Step):
    """Writes runs and their atlas as the `sources` that the other interfaces take."""

    input_spec = _ListSourcesInputSpec
    output_spec = _ListSourcesOutputSpec

    def work(self) -> dict[str, Any]:
        runs = self.inputs.runs
        sources = Sources(runs=runs, atlas=self.given("atlas"), events=self.given("events", {}))
        chunks = _split(runs, [run.subject for run in runs], self.inputs.jobs)
        return {
            "sources": sources.write(self.folder),
            "chunks": [sources.of(chunk).write(self.folder) for chunk in chunks],
        }


class _TabulateSamplesInputSpec(TraitedSpec):
    runs = traits.List(traits.Instance(Run), mandatory=True)
    labels = traits.Instance(Labels, mandatory=True)


class _TabulateSamplesOutputSpec(TraitedSpec):
    samples = File()


class TabulateSamples(Step):
    """Writes the table of samples."""

    input_spec = _TabulateSamplesInputSpec
    output_spec = _TabulateSamplesOutputSpec

    def work(self) -> dict[str, Any]:
        table = self.inputs.labels.samples(self.inputs.runs)
        return {"samples": table.write(self.folder / "samples.tsv")}


class _SplitSeriesInputSpec(TraitedSpec):
    timeseries = traits.List(File, mandatory=True)
    participants = traits.List(traits.Str, desc="keep only these; without sub-")
    jobs = traits.Int(1, usedefault=True)


class _SplitSeriesOutputSpec(TraitedSpec):
    chunks = traits.List(traits.List(File))
    numbers = traits.List(traits.Int, desc="of the chunks, from 0")


class SplitSeries(Step):
    """Divides series among at most `jobs` nodes."""

    input_spec = _SplitSeriesInputSpec
    output_spec = _SplitSeriesOutputSpec

    def work(self) -> dict[str, Any]:
        owners = {path: participant_of(path.name) for path in self.paths("timeseries")}
        wanted = set(self.given("participants") or owners.values())
        kept = sorted(
            (p for p in owners if owners[p] in wanted), key=lambda p: (owners[p], run_of(p))
        )
        chunks = _split(kept, [owners[path] for path in kept], self.inputs.jobs)
        return {"chunks": chunks, "numbers": list(range(len(chunks)))}


def _split(items: Sequence[Item], participants: Sequence[str], jobs: int) -> list[list[Item]]:
    """At most `jobs` lists and at least one, with each participant's items in one of them."""
    by_participant = defaultdict(list)
    for item, participant in zip(items, participants, strict=True):
        by_participant[participant].append(item)
    chunks: list[list[Item]] = [[] for _ in range(jobs)]
    for own in by_participant.values():
        min(chunks, key=len).extend(own)
    return [chunk for chunk in chunks if chunk] or [[]]
