"""Checks that training and explaining can succeed, made before either starts."""

from collections.abc import Sequence

from dreamr_bids.cli.settings import Settings
from dreamr_bids.dataset.classes import Spelling
from dreamr_bids.dataset.labels import Labels
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.options import Training
from dreamr_bids.derivatives.sampling import group_of
from dreamr_bids.errors import InputError
from dreamr_bids.models.card import Card
from dreamr_bids.models.feasibility import check_enough_groups
from dreamr_bids.signals.samples import epoch_frames


def choose_targets(settings: Settings, labels: Labels) -> tuple[str, ...]:
    classes = labels.classes
    spell = Spelling(labels.predict, settings.target_class, classes)
    targets = tuple(dict.fromkeys(map(spell, settings.target_class)))
    if unknown := [name for name in targets if name not in classes]:
        raise InputError(
            f"--target-class {unknown[0]} is not a class; choose from {', '.join(classes)}."
        )
    return targets


def check_training(settings: Settings, runs: Sequence[Run], training: Training) -> None:
    labels = training.labels
    pairs = [(labels.of_run[run.name], run) for run in runs if run.name in labels.of_run]
    pairs += [(event.label, run) for run in runs for event in labels.events.get(run.name, ())]
    groups = [group_of(run, labels) for _, run in pairs]
    check_enough_groups([label for label, _ in pairs], groups, labels.classes, training.folds)
    tr, window = training.time_scale(runs)
    if window:
        epoch_frames(window, tr)

    from dreamr_bids.models.devices import choose_device
    from dreamr_bids.models.external import load_classifier

    device = choose_device(settings.device)
    if training.own_classifier:  # its shapes are checked once the series' lengths are known
        load_classifier(training.classifier, device)


def check_model(settings: Settings, card: Card) -> None:
    """Check the device, the weights and the user's own classifier."""
    from dreamr_bids.models.devices import choose_device
    from dreamr_bids.models.store import load_model, load_same_classifier

    device = choose_device(settings.device)
    load_model(settings.model_folder, card, choose_device("cpu"))
    load_same_classifier(settings.classifier, card, device)
