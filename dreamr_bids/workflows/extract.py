"""The `extract` level."""

from typing import Any

from nipype import Workflow

from dreamr_bids.derivatives.options import Resources
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.interfaces.extract import ExtractSeries
from dreamr_bids.interfaces.runs import ListSources
from dreamr_bids.workflows.base import as_inputs, brief, flatten, identity, merge, over_chunks


def init_extract_wf(
    extraction: Extraction, resources: Resources, name: str = "extract_wf"
) -> Workflow:
    """Parcellate and denoise the runs that have no up-to-date series.

    Parameters
    ----------
    extraction
        The output folder, the atlas and the denoising.
    resources
        How many nodes share the runs.

    Inputs
    ------
    runs
        From `find_runs`, or from a `DescribeRun` node.

    Outputs
    -------
    runs
        Those that have a series now.
    timeseries
        Their tables.
    sources
        The runs and the atlas, as the file that later nodes take.
    failures
        The cause, by the name of each other run.
    """
    inputnode = identity("inputnode", "runs")
    sources = brief(ListSources(atlas=extraction.atlas, jobs=resources.jobs), "sources")
    extract = over_chunks(
        ExtractSeries(**extraction_inputs(extraction)), "extract", ["sources"], resources
    )
    outputnode = identity("outputnode", "runs", "timeseries", "sources", "failures")

    workflow = Workflow(name)
    workflow.connect([
        (inputnode, sources, [("runs", "runs")]),
        (sources, extract, [("chunks", "sources")]),
        (sources, outputnode, [("sources", "sources")]),
        (extract, outputnode, [
            (("sources", _runs_in), "runs"),
            (("timeseries", flatten), "timeseries"),
            (("failures", merge), "failures"),
        ]),
    ])  # fmt: skip
    return workflow


def extraction_inputs(extraction: Extraction) -> dict[str, Any]:
    return as_inputs(extraction, "atlas", "out_dir", output_dir=extraction.out_dir)


def _runs_in(files: list[str]) -> list:
    from pathlib import Path  # Nipype runs this function from its source alone

    from dreamr_bids.derivatives.sources import Sources

    return [run for file in files for run in Sources.read(Path(file)).runs]
