"""The `participant` level."""

from nipype import Workflow

from dreamr_bids.derivatives.options import Explaining, Resources, Training
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.interfaces.runs import TabulateSamples
from dreamr_bids.interfaces.train import CheckModel
from dreamr_bids.workflows.base import as_inputs, brief, identity
from dreamr_bids.workflows.explain import OUTPUTS, init_explain_wf
from dreamr_bids.workflows.extract import init_extract_wf
from dreamr_bids.workflows.train import training_node


def init_participant_wf(
    extraction: Extraction,
    explaining: Explaining,
    resources: Resources,
    name: str = "participant_wf",
    *,
    training: Training | None = None,
    check_model: bool = False,
    explaining_resources: Resources | None = None,
) -> Workflow:
    """Extract what is missing, train if asked to, explain the runs, and write their reports.

    Parameters
    ----------
    extraction
        The output folder, the atlas and the denoising.
    explaining
        The labels, the methods, the targets, the seed, and whom to explain.
    resources
        The device, and how many nodes share the runs.
    training
        Train a model on all the runs, in place of the `model` input.
    check_model
        Refuse the `model` input if a run that it learned from has other data now.
    explaining_resources
        For explaining and reporting, where they differ from `resources`.

    Inputs
    ------
    runs
        From `find_runs`, or from a `DescribeRun` node.
    model
        A model folder, such as the output of `init_train_wf`.

    Outputs
    -------
    timeseries
        The series of the runs.
    counterfactuals, reports, extraction_failures, explanation_failures, report_failures, failures
        As `init_explain_wf` gives them.
    """
    inputnode = identity("inputnode", "runs", "model")
    extract_wf = init_extract_wf(extraction, resources)
    samples = brief(TabulateSamples(labels=explaining.labels), "samples")
    explain_wf = init_explain_wf(
        extraction.out_dir,
        explaining_resources or resources,
        explaining.participants,
        as_inputs(explaining, "labels", "participants"),
    )
    outputnode = identity("outputnode", "timeseries", *OUTPUTS)

    workflow, model = Workflow(name), inputnode
    if training:
        model = training_node(extraction, training, resources)
        workflow.connect([
            (extract_wf, model, [("outputnode.timeseries", "timeseries")]),
            (samples, model, [("samples", "samples")]),
        ])  # fmt: skip
    elif check_model:
        model = brief(CheckModel(), "check_model")
        workflow.connect([
            (extract_wf, model, [("outputnode.timeseries", "timeseries")]),
            (inputnode, model, [("model", "model")]),
        ])  # fmt: skip
    workflow.connect([
        (inputnode, extract_wf, [("runs", "inputnode.runs")]),
        (inputnode, samples, [("runs", "runs")]),
        (extract_wf, explain_wf, [
            ("outputnode.timeseries", "inputnode.timeseries"),
            ("outputnode.sources", "inputnode.sources"),
            ("outputnode.failures", "inputnode.failures"),
        ]),
        (samples, explain_wf, [("samples", "inputnode.samples")]),
        (model, explain_wf, [("model", "inputnode.model")]),
        (extract_wf, outputnode, [("outputnode.timeseries", "timeseries")]),
        (explain_wf, outputnode, [(f"outputnode.{field}", field) for field in OUTPUTS]),
    ])  # fmt: skip
    return workflow
