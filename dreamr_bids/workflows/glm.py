"""The `glm` level."""

from collections.abc import Sequence
from pathlib import Path

from nipype import Merge, Workflow

from dreamr_bids.derivatives.options import Resources
from dreamr_bids.glm.options import GlmOptions
from dreamr_bids.interfaces.glm import FitGlm, ReportGlm
from dreamr_bids.interfaces.runs import ListSources
from dreamr_bids.workflows.base import as_inputs, brief, flatten, identity, merge, over_chunks


def init_glm_wf(
    options: GlmOptions,
    out_dir: Path,
    resources: Resources,
    conditions: Sequence[str] = (),
    mem_gb: float = 4.0,
    name: str = "glm_wf",
) -> Workflow:
    """Fit first-level models, and write their maps and their sections of the reports.

    Parameters
    ----------
    options
        The contrasts, the priors and the denoising.
    out_dir
        The output folder.
    resources, mem_gb
        How many nodes share the participants, and the memory that each needs.
    conditions
        Those of the whole study, so that a contrast may name one that some participants lack.

    Inputs
    ------
    runs
        From `find_runs`.
    events
        From `find_events`: each run's table, by the run's name.

    Outputs
    -------
    statmaps
        The maps, and each run's task regressors.
    summaries
        For each model, what its section is made from.
    reports
        One page for each participant.
    failures
        The cause, by the name of each model or page that failed.
    """
    inputnode = identity("inputnode", "runs", "events")
    sources = brief(ListSources(jobs=resources.jobs), "sources")
    inputs = as_inputs(options, output_dir=out_dir, conditions=list(conditions))
    fit = over_chunks(FitGlm(**inputs), "fit", ["sources"], resources, mem_gb)
    report = over_chunks(
        ReportGlm(output_dir=out_dir, meshes=list(options.meshes)),
        "report",
        ["summaries"],
        resources,
    )
    failures = brief(Merge(2), "failures")
    outputnode = identity("outputnode", "statmaps", "summaries", "reports", "failures")

    workflow = Workflow(name)
    workflow.connect([
        (inputnode, sources, [("runs", "runs"), ("events", "events")]),
        (sources, fit, [("chunks", "sources")]),
        (fit, report, [("summaries", "summaries")]),
        (sources, report, [("sources", "sources")]),
        (fit, failures, [("failures", "in1")]),
        (report, failures, [("failures", "in2")]),
        (fit, outputnode, [
            (("statmaps", flatten), "statmaps"),
            (("summaries", flatten), "summaries"),
        ]),
        (report, outputnode, [(("reports", flatten), "reports")]),
        (failures, outputnode, [(("out", merge), "failures")]),
    ])  # fmt: skip
    return workflow
