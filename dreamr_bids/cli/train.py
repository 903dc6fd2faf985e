"""The `train` level, which the `participant` level also runs when there is no model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace

from filelock import FileLock, Timeout

from dreamr_bids.cli.adoption import adopt, find_model
from dreamr_bids.cli.engine import execute
from dreamr_bids.cli.extract import extract_missing
from dreamr_bids.cli.plan import describe_selection, label_runs, plan_extraction
from dreamr_bids.cli.plugins import read_plugin
from dreamr_bids.cli.preflight import check_model, check_training, choose_targets
from dreamr_bids.cli.resources import allot, cores
from dreamr_bids.cli.settings import Settings
from dreamr_bids.cli.summary import print_accuracy
from dreamr_bids.derivatives.description import write_description
from dreamr_bids.derivatives.options import Training
from dreamr_bids.errors import InputError
from dreamr_bids.models.card import read_card
from dreamr_bids.workflows.train import init_train_wf


def train(settings: Settings) -> dict[str, str]:
    if settings.model:
        raise InputError("The train level writes OUT_DIR/model; leave --model out.")
    if card := find_model(settings):
        settings = adopt(settings, card)
        check_model(settings, card)
    if settings.ranks > 1:
        each = max(1, cores(settings) // int(os.environ["LOCAL_WORLD_SIZE"]))
        settings = replace(settings, nprocs=each)
    if settings.rank:  # the first rank speaks for all
        with redirect_stdout(None):
            train_cohort(settings, again=True)
        return {}
    failures = train_cohort(settings, again=True)
    if not settings.dry_run:
        print_accuracy(read_card(settings.own_model))
    return failures


def train_cohort(settings: Settings, again: bool) -> dict[str, str]:
    """Train under a lock, so that of several jobs one trains and the others use its model.

    With `again`, an existing model is checked to be the very one that would be trained.
    """
    selection, extraction = plan_extraction(settings, None)
    selection, labels = label_runs(settings, selection, None)
    given = {name: getattr(settings, name) for name in ("classifier", "preset", "folds")}
    training = Training(
        labels,
        **{name: value for name, value in given.items() if value is not None},
        seed=settings.random_seed or 0,
        epoch_window=settings.epoch_window,
        atlas_option=settings.atlas,
        checkpoints=(settings.work_dir or settings.state_dir) / "checkpoints",
    )
    choose_targets(settings, labels)
    read_plugin(settings)
    check_training(settings, selection.runs, training)
    print(describe_selection(selection, extraction, labels))
    what = "the judges" if training.own_classifier else training.classifier
    plan = f"extract what is missing, and train {what} and the prior ({training.preset} preset)."
    print(f"{'Would' if settings.dry_run else 'Going to'} {plan}", flush=True)
    if settings.dry_run:
        return selection.failures

    write_description(settings.output_dir, selection.dataset)
    if settings.ranks > 1:
        own = selection.runs[settings.rank :: settings.ranks]
        extract_missing(settings, replace(selection, runs=own), extraction)
    with nullcontext() if settings.rank else _training_lock(settings):
        if find_model(settings) and not again:
            return {}
        resources = replace(allot(settings, selection.runs), torchrun=settings.ranks > 1)
        workflow = init_train_wf(extraction, training, resources)
        workflow.inputs.inputnode.runs = list(selection.runs)
        return selection.failures | execute(workflow, settings, resources)


@contextmanager
def _training_lock(settings: Settings) -> Iterator[None]:
    settings.state_dir.mkdir(exist_ok=True)
    lock = FileLock(settings.state_dir / "training.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Another job is training in this output folder; waiting for its model.", flush=True)
        lock.acquire(poll_interval=1)
    try:
        yield
    finally:
        lock.release()
