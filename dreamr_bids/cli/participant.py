"""The `participant` level."""

from dataclasses import replace

from dreamr_bids.cli.adoption import adopt, check_unchanged, find_model
from dreamr_bids.cli.engine import execute
from dreamr_bids.cli.extract import extract_missing
from dreamr_bids.cli.plan import describe_selection, label_runs, plan_extraction
from dreamr_bids.cli.preflight import check_model, choose_targets
from dreamr_bids.cli.resources import allot, gpus
from dreamr_bids.cli.settings import Settings
from dreamr_bids.cli.summary import print_accuracy, print_explanations, print_notes
from dreamr_bids.cli.train import train_cohort
from dreamr_bids.derivatives.description import write_description
from dreamr_bids.derivatives.options import Explaining
from dreamr_bids.models.card import read_card
from dreamr_bids.workflows.participant import init_participant_wf


def participant(settings: Settings) -> dict[str, str]:
    failures: dict[str, str] = {}
    methods = tuple(dict.fromkeys(settings.method)) or Explaining.methods
    if (card := find_model(settings)) is None:
        if settings.participant_label:
            plan_extraction(settings, None)  # a wrong label must not wait for the training
        failures = train_cohort(replace(settings, participant_label=()), again=False)
        if settings.dry_run:
            who = ", ".join(settings.participant_label) or "every participant"
            print(f"Would then explain {who} with {', '.join(methods)}.")
            return failures
        card, announced = read_card(settings.own_model), not settings.participant_label
    else:
        announced = False
    settings = adopt(settings, card)
    selection, extraction = plan_extraction(settings, card)
    selection, labels = label_runs(settings, selection, card)
    targets = choose_targets(settings, labels)
    check_model(settings, card)
    if not announced:
        print(describe_selection(selection, extraction, labels), flush=True)
    if settings.model is None:
        # Only extraction can tell whether a touched file has new content.
        check_unchanged(settings, card, selection, extraction, labels)
        failures |= extract_missing(settings, selection, extraction)
        check_unchanged(settings, card, selection, extraction, labels)
        if new := [run for run in selection.runs if run.name not in {*card.runs, *failures}]:
            print(f"{len(new)} run(s), such as {new[0].name}, took no part in training the model.")
    folder = settings.model_folder
    verb = "Would explain" if settings.dry_run else "Explaining"
    print(
        f"{verb} {len(selection.runs)} run(s) with {', '.join(methods)} and {folder}.", flush=True
    )
    if settings.dry_run:
        return selection.failures

    seed = card.seed if settings.random_seed is None else settings.random_seed
    explaining = Explaining(
        labels, methods, targets, settings.classifier, seed, settings.batch_size
    )
    resources = allot(settings, selection.runs, most_jobs=gpus(settings))
    workflow = init_participant_wf(extraction, explaining, resources)
    workflow.inputs.inputnode.runs = list(selection.runs)
    workflow.inputs.inputnode.model = str(folder)
    write_description(settings.output_dir, selection.dataset)
    failures |= execute(workflow, settings, resources)
    print_notes(selection.runs, extraction)
    print_accuracy(card, " in the model's own cohort" if settings.model else "")
    print_explanations(selection.runs, card, methods, settings.output_dir)
    return selection.failures | failures
