"""Explaining series, for the `participant` level and for hosts that bring their own files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nipype import Merge, Workflow

from dreamr_bids.derivatives.options import Resources
from dreamr_bids.interfaces.explain import ExplainSeries, ReportParticipants
from dreamr_bids.interfaces.runs import SplitSeries
from dreamr_bids.workflows.base import brief, flatten, identity, merge, over_chunks

OUTPUTS = (
    *("counterfactuals", "reports"),
    *("extraction_failures", "explanation_failures", "report_failures", "failures"),
)


def init_explain_wf(
    out_dir: Path,
    resources: Resources,
    participants: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    name: str = "explain_wf",
) -> Workflow:
    """Explain extracted series, and write their participants' reports.

    Parameters
    ----------
    out_dir
        The output folder.
    resources
        The device, and how many nodes share the series.
    participants
        Whose series to explain; by default, everyone's.
    options
        Further inputs of `ExplainSeries`, such as its methods and seed.

    Inputs
    ------
    timeseries, sources, failures
        From `init_extract_wf` or `ExtractSeries`.
    model
        A model folder.
    samples
        Optional: the table of samples.

    Outputs
    -------
    counterfactuals
        One table for each run, method and target. The other outputs lie beside it.
    reports
        One page for each participant.
    extraction_failures, explanation_failures, report_failures
        The cause, by the name of each run or page that failed in that step.
    failures
        All three together.
    """
    inputnode = identity("inputnode", "timeseries", "sources", "failures", "model", "samples")
    split = brief(SplitSeries(participants=list(participants), jobs=resources.jobs), "split")
    explain = over_chunks(
        ExplainSeries(output_dir=out_dir, device=resources.device, **options or {}),
        "explain",
        ["timeseries", "gpu_turn"],
        resources,
    )
    report = over_chunks(
        ReportParticipants(output_dir=out_dir),
        "report",
        ["timeseries", "counterfactuals"],
        resources,
    )
    failures = brief(Merge(3), "failures")
    outputnode = identity("outputnode", *OUTPUTS)

    workflow = Workflow(name)
    workflow.connect([
        (inputnode, split, [("timeseries", "timeseries")]),
        (split, explain, [("chunks", "timeseries"), ("numbers", "gpu_turn")]),
        (inputnode, explain, [("model", "model"), ("sources", "sources"), ("samples", "samples")]),
        (explain, report, [("timeseries", "timeseries"), ("counterfactuals", "counterfactuals")]),
        (inputnode, report, [("model", "model"), ("sources", "sources")]),
        (inputnode, failures, [("failures", "in1")]),
        (explain, failures, [("failures", "in2")]),
        (report, failures, [("failures", "in3")]),
        (inputnode, outputnode, [("failures", "extraction_failures")]),
        (explain, outputnode, [
            (("counterfactuals", flatten), "counterfactuals"),
            (("failures", merge), "explanation_failures"),
        ]),
        (report, outputnode, [
            (("reports", flatten), "reports"),
            (("failures", merge), "report_failures"),
        ]),
        (failures, outputnode, [(("out", merge), "failures")]),
    ])  # fmt: skip
    return workflow
