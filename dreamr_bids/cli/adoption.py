"""Using a trained model: it supplies the options not given, and must agree with those that are."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dreamr_bids.cli.plan import Selection
from dreamr_bids.cli.settings import Settings, flag
from dreamr_bids.dataset.classes import Spelling
from dreamr_bids.dataset.labels import Labels
from dreamr_bids.dataset.people import ID_COLUMNS
from dreamr_bids.dataset.tables import plain
from dreamr_bids.derivatives.sampling import label_digest
from dreamr_bids.derivatives.series import UPSTREAM, Extraction, current_sidecar
from dreamr_bids.errors import InputError
from dreamr_bids.models.card import Card, read_card


def find_model(settings: Settings) -> Card | None:
    """The card of --model, else of OUT_DIR/model, else nothing."""
    own = settings.own_model
    if settings.model or (own.is_dir() and any(own.iterdir())):
        return read_card(settings.model_folder)
    return None


def adopt(settings: Settings, card: Card) -> Settings:
    """The settings, completed from the model."""
    trained: dict[str, Any] = {
        "predict": card.predict,
        "classes": card.classes,
        "epoch_window": card.epoch_window,
        "group_by": card.group_by,
        "folds": len(card.folds),
        "preset": card.preset,
    }
    if card.probe is None:  # the user's own is known by its results, and only the user may name it
        trained["classifier"] = card.classifier
    if settings.model is None:  # with --model, the seed is that of the explanations alone
        trained["random_seed"] = card.seed
    if settings.model is None or settings.dummy_scans is None:  # another cohort has its own
        trained["dummy_scans"] = card.dummy_scans
    for name, value in trained.items():
        given = getattr(settings, name)
        if given not in (None, ()) and _meaning(name, given, card) != _meaning(name, value, card):
            option = flag(name)
            was = f"without {option}" if value is None else f"with {option} {_spell(value)}"
            raise InputError(
                f"{settings.model_folder} was trained {was}, not with "
                f"{_spell(given)}; leave the option out, or train in another output folder."
            )
    atlas = settings.atlas or card.atlas.option
    if not settings.atlas and atlas and Path(atlas).is_absolute() and not Path(atlas).exists():
        raise InputError(f"The model's atlas is no longer at {atlas}; name it with --atlas.")
    denoise = settings.denoise or (None if card.denoise == UPSTREAM else card.denoise)
    space = settings.space or (None if settings.model else card.space)
    return replace(settings, **trained, atlas=atlas, denoise=denoise, space=space)


def check_unchanged(
    settings: Settings, card: Card, selection: Selection, extraction: Extraction, labels: Labels
) -> None:
    """Refuse OUT_DIR/model if a run that it learned from has another label or series now."""
    for run in selection.runs:
        if record := card.runs.get(run.name):
            sidecar = current_sidecar(run, extraction)
            if record.labels != label_digest(run, labels):
                hint = "" if settings.participants_file else " (or --participants-file is missing)"
                raise _stale(settings, f"the class or group of {run.name} has changed{hint}")
            if sidecar and sidecar["Digest"] != record.series:
                raise _stale(settings, f"the data of {run.name} has changed")


def _stale(settings: Settings, change: str) -> InputError:
    return InputError(
        f"Since {settings.own_model} was trained, {change}; move that folder away to train again, "
        "or name it with --model to use it all the same."
    )


def _meaning(name: str, value: Any, card: Card) -> object:
    """An option's value, however it is spelt."""
    if name == "classes":
        return set(map(Spelling(card.predict, value, card.classes), value))
    if name == "group_by" and (value is None or plain(value) in map(plain, ID_COLUMNS)):
        return None
    return plain(value) if isinstance(value, str) else value


def _spell(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
