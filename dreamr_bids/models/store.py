"""The model folder: saving it, loading it and predicting with it. Loading it runs no code."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from dreamr_bids.dataset.samples import Sample, Value
from dreamr_bids.errors import InputError
from dreamr_bids.models.card import CARD, Card, read_card
from dreamr_bids.models.decoding.crossfit import BUILT_IN, Fold
from dreamr_bids.models.decoding.external import check_classifier, load_classifier, probe
from dreamr_bids.models.decoding.judge import Judge
from dreamr_bids.models.decoding.prediction import Classifier, predict
from dreamr_bids.models.diffusion.denoiser import Remainder
from dreamr_bids.models.diffusion.prior import Prior

WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Model:
    folds: list[Fold]
    prior: Prior


def save_model(model: Model, card: Card, folder: Path) -> Card:
    """Write the folder under another name and rename it: it is whole, or it is not there."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir()
        weights = save({key: each.contiguous() for key, each in _parts(model).state_dict().items()})
        (partial / WEIGHTS).write_bytes(weights)
        card = card.model_copy(update={"weights": hashlib.sha256(weights).hexdigest()})
        (partial / CARD).write_text(card.to_json(), encoding="utf-8")
        partial.rename(folder)  # fails, and so keeps it, if a model is there already
    return card


def load_model(folder: Path, card: Card, device: torch.device) -> Model:
    path = folder / WEIGHTS
    if not path.is_file() or _digest(path) != card.weights:
        raise InputError(f"{path} is missing or damaged; copy the model again.")
    try:
        tensors = load_file(path, device=str(device))
        with torch.device("meta"):  # nothing is allocated for sizes that the file does not have
            model = _untrained(card, set(tensors))
        _parts(model).load_state_dict(tensors, assign=True)
    except (RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{folder / CARD} does not describe {WEIGHTS}; copy the model again."
        ) from error
    _parts(model).eval().requires_grad_(False)
    return model


class Predictor:
    """Loads a model once. `own` names the user's classifier, if the model was made for one."""

    def __init__(self, folder: Path, own: str | None, device: torch.device) -> None:
        self.card, self.device = read_card(folder), device
        self.model, self.target = load_model(folder, self.card, device), self.card.target
        self._own = load_same_classifier(own, self.card, device)
        self._checked: set[int] = set()

    def fold_of(self, sample: Sample) -> int:
        """Numbered from 1."""
        return self.card.fold_of(sample.participant, sample.group)

    def parts(self, number: int) -> tuple[Fold, Classifier]:
        fold = self.model.folds[number - 1]
        classifier = self._own if fold.classifier is None else fold.classifier
        assert classifier is not None
        return fold, classifier

    def predict(self, series: Sequence[np.ndarray], fold: int) -> list[Value]:
        """The prediction for each of some equally long (time, regions) series."""
        if self._own is not None and (frames := len(series[0])) not in self._checked:
            regions = len(self.card.atlas.regions)
            check_classifier(self._own, [frames], regions, self.target.width, self.device)
            self._checked.add(frames)
        outputs = predict(self.parts(fold)[1], list(map(torch.from_numpy, series)), self.device)
        if outputs.isnan().any():
            raise InputError("The classifier returns NaN for it; check for a region that is all 0.")
        return self.target.decode(self.target.predict(outputs))


def load_same_classifier(spec: str | None, card: Card, device: torch.device) -> Classifier | None:
    """The user's own classifier if the model was made for one, and it is that one."""
    if card.probe is None:
        return None
    if spec is None:
        raise InputError(
            "The model was made for your own classifier, which it does not hold; name it again "
            f"with --classifier (it was {card.classifier})."
        )
    classifier = load_classifier(spec, device)
    found = probe(classifier, card.probe.frames, len(card.atlas.regions), device)
    expected = card.probe.logits
    if len(found) != len(expected) or not np.allclose(found, expected, rtol=1e-2, atol=1e-3):
        raise InputError(
            f"--classifier {spec} does not give the results of the classifier that the model was "
            "made for; pass that one, or train in another output folder."
        )
    return classifier


def _untrained(card: Card, keys: set[str]) -> Model:
    regions, target = len(card.atlas.regions), card.target
    epochs, build = card.epoch_window is not None, BUILT_IN.get(card.classifier)
    folds = [
        Fold(
            build(regions, target.width, epochs, card.sizes) if build else None,
            Judge.untrained(regions, target, epochs),
            torch.empty(len(target.directions)),
        )
        for _ in card.folds
    ]
    prior = Prior(regions, epochs, card.sizes)
    for name in ("distilled", "unfractioned"):
        for fraction in {key.split(".")[1] for key in keys if key.startswith(f"{name}.")}:
            getattr(prior, name).networks[fraction] = Remainder(regions, card.sizes.denoiser)
    return Model(folds, prior)


def _parts(model: Model) -> nn.Module:
    """Every stored module, once: the two denoisers share their Gaussian."""
    prior = model.prior
    return nn.ModuleDict(
        {
            "folds": nn.ModuleList(model.folds),
            "gaussian": prior.gaussian,
            "distilled": prior.distilled.networks,
            "unfractioned": prior.unfractioned.networks,
            "autoencoder": prior.autoencoder,
        }
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
