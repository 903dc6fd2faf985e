"""The `extract` level."""

from dreamr_bids.cli.adoption import adopt, find_model
from dreamr_bids.cli.engine import execute
from dreamr_bids.cli.plan import Selection, describe_selection, plan_extraction
from dreamr_bids.cli.resources import allot
from dreamr_bids.cli.settings import Settings
from dreamr_bids.cli.summary import print_notes
from dreamr_bids.derivatives.description import write_description
from dreamr_bids.derivatives.series import Extraction, needs_extraction
from dreamr_bids.workflows.extract import init_extract_wf


def extract(settings: Settings) -> dict[str, str]:
    if card := find_model(settings):
        settings = adopt(settings, card)
    selection, extraction = plan_extraction(settings, card)
    print(describe_selection(selection, extraction, None), flush=True)
    failures = extract_missing(settings, selection, extraction)
    print_notes(selection.runs, extraction)
    return selection.failures | failures


def extract_missing(
    settings: Settings, selection: Selection, extraction: Extraction
) -> dict[str, str]:
    missing = [run for run in selection.runs if needs_extraction(run, extraction)]
    if missing:
        verb = "Would extract" if settings.dry_run else "Extracting"
        print(f"{verb} {len(missing)} run(s).", flush=True)
    if settings.dry_run or not missing:
        return {}
    resources = allot(settings, missing)
    workflow = init_extract_wf(extraction, resources)
    workflow.inputs.inputnode.runs = missing
    write_description(settings.output_dir, selection.dataset)
    return execute(workflow, settings, resources)
