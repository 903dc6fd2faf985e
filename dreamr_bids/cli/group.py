"""The `group` level."""

import pandas as pd

from dreamr_bids.cli.adoption import adopt, check_unchanged, find_model
from dreamr_bids.cli.engine import execute
from dreamr_bids.cli.plan import describe_selection, label_runs, plan_extraction
from dreamr_bids.cli.preflight import choose_targets
from dreamr_bids.cli.resources import allot
from dreamr_bids.cli.settings import Settings
from dreamr_bids.dataset.people import read_sites
from dreamr_bids.derivatives.options import Grouping
from dreamr_bids.errors import InputError
from dreamr_bids.workflows.group import init_group_wf


def group(settings: Settings) -> dict[str, str]:
    if (card := find_model(settings)) is None:
        raise InputError(
            f"{settings.output_dir} has no model; run the participant level first, and repeat its "
            "--model here if it had one."
        )
    settings = adopt(settings, card)
    selection, extraction = plan_extraction(settings, card)
    selection, labels = label_runs(settings, selection, card)
    if settings.model is None:
        check_unchanged(settings, card, selection, extraction, labels)
    targets = choose_targets(settings, labels)
    sites = read_sites(selection.dataset, settings.participants_file)
    print(describe_selection(selection, extraction, labels), flush=True)
    if settings.dry_run:
        print("Would summarise their explanations in group/ and group.html.")
        return selection.failures

    other = dict.fromkeys(labels.excluded, "It is of none of the classes.")
    grouping = Grouping(
        labels, settings.method, sites, selection.failures | other, targets, settings.classifier
    )
    resources = allot(settings, selection.runs, most_jobs=1)
    workflow = init_group_wf(extraction, grouping, resources)
    workflow.inputs.inputnode.runs = list(selection.runs)
    workflow.inputs.inputnode.model = str(settings.model_folder)
    execute(workflow, settings, resources)

    folder = settings.output_dir / "group"
    above = (
        pd.read_csv(folder / "checks.tsv", sep="\t", index_col=0, dtype=str)["above_chance"]
        == "true"
    )
    if not above.pop("classifier"):
        print("The classifier is not known to be above chance, so nothing is flagged.")
    for name in above[above].index:
        print(f"Beware: {name} alone predicts {card.predict}.")
    left_out = pd.read_csv(folder / "leftout.tsv", sep="\t", dtype=str)
    if len(left_out):
        print(f"{len(left_out)} run(s) were left out; the report says why.")
    print(f"Report: {settings.output_dir / 'group.html'}")
    return selection.failures
