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
from torch import Tensor, nn

from dreamr_bids.dataset.samples import Sample, Value
from dreamr_bids.errors import InputError
from dreamr_bids.models.card import CARD, Card, read_card
from dreamr_bids.models.decoding.crossfit import BY_FOLDS
from dreamr_bids.models.decoding.descriptors import Descriptors
from dreamr_bids.models.decoding.ensembles import PARTICIPANTS, Ensemble, Folds, LeaveOneOut, Own
from dreamr_bids.models.decoding.external import check_classifier, load_classifier, probe
from dreamr_bids.models.decoding.prediction import Classifier, predict
from dreamr_bids.models.decoding.stacked import Heads, Readout
from dreamr_bids.models.diffusion.denoiser import Remainder
from dreamr_bids.models.diffusion.people import People
from dreamr_bids.models.diffusion.prior import Prior
from dreamr_bids.models.guidance import BUDGET, Guidance
from dreamr_bids.models.kinds import window_for
from dreamr_bids.models.presets import STACKED

WEIGHTS = "weights.safetensors"
PERSONAL = "stacked.personal."  # the keys of the tensors that `PARTICIPANTS` holds
OVERSHOOT = 1.5  # format 1 stops at this multiple of a fold's stored margins, or at the budget

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Model:
    ensemble: Ensemble
    prior: Prior
    common: Tensor | None  # the cohort's mean changes; format 1 has none


def save_model(model: Model, card: Card, folder: Path) -> Card:
    """Write the folder under another name and rename it: it is whole, or it is not there."""
    tensors = {key: each.contiguous() for key, each in _parts(model).state_dict().items()}
    personal = {key: tensors.pop(key) for key in list(tensors) if key.startswith(PERSONAL)}
    files = {"weights": (WEIGHTS, tensors), "participant_weights": (PARTICIPANTS, personal)}
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir()
        for field, (name, held) in files.items():
            if held:
                (partial / name).write_bytes(save(held))
                card = card.model_copy(update={field: _digest(partial / name)})
        (partial / CARD).write_text(card.to_json(), encoding="utf-8")
        partial.rename(folder)  # fails, and so keeps it, if a model is there already
    return card


def load_model(folder: Path, card: Card, device: torch.device) -> Model:
    """Without its `PARTICIPANTS` file, a model serves new participants alone."""
    files = {folder / WEIGHTS: card.weights}
    if card.participant_weights and (folder / PARTICIPANTS).exists():
        files[folder / PARTICIPANTS] = card.participant_weights
    for path, expected in files.items():
        if not path.is_file() or _digest(path) != expected:
            raise InputError(f"{path} is missing or damaged; copy the model again.")
    try:
        tensors = {k: v for path in files for k, v in load_file(path, device=str(device)).items()}
        with torch.device("meta"):  # nothing is allocated for sizes that the file does not have
            model = _untrained(card, tensors)
        _parts(model).load_state_dict(tensors, assign=True)
    except (KeyError, RuntimeError, SafetensorError) as error:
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
        self.ensemble = self.model.ensemble if self._own is None else Own(self._own)
        self._checked: set[int] = set()

    def fold_of(self, sample: Sample) -> int | None:
        return self.card.fold_of(sample.participant, sample.group)

    def guidance(self, fold: int | None) -> Guidance:
        if self.card.guidance:
            return self.card.guidance
        typical = self.model.ensemble.get_buffer(f"{(fold or 1) - 1}.typical")
        return Guidance(tuple((OVERSHOOT * typical).tolist()), budget=BUDGET)

    def predict(self, series: Sequence[np.ndarray], fold: int | None) -> list[Value]:
        """The prediction for each of some equally long (time, regions) series."""
        if self._own is not None and (frames := len(series[0])) not in self._checked:
            regions = len(self.card.atlas.regions)
            check_classifier(self._own, [frames], regions, self.target.width, self.device)
            self._checked.add(frames)
        samples = list(map(torch.from_numpy, series))
        outputs = predict(self.ensemble.classifier(fold), samples, self.device)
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


def _untrained(card: Card, tensors: Tensors) -> Model:
    """The card gives the sizes that it knows, and the tensors how many there are of the rest."""
    regions, epochs = len(card.atlas.regions), card.epoch_window is not None
    prior = Prior(regions, epochs, card.sizes)
    for name in ("distilled", "unfractioned"):
        for fraction in {key.split(".")[1] for key in tensors if key.startswith(f"{name}.")}:
            getattr(prior, name).networks[fraction] = Remainder(regions, card.sizes.denoiser)
    if card.guidance and not epochs:
        count = len(tensors["people.components"])
        prior.people = People(regions, window_for(card.repetition_time), count)
    ensemble = _stacked(card, tensors) if card.classifier == STACKED else _folds(card)
    return Model(ensemble, prior, tensors["common"] if card.guidance else None)


def _stacked(card: Card, tensors: Tensors) -> LeaveOneOut:
    window, epochs = window_for(card.repetition_time), card.epoch_window is not None
    descriptors = Descriptors(len(card.atlas.regions), epochs, window)
    splits, scores = len(tensors["stacked.third_of"]), tensors["stacked.readout.weight"].shape[-1]

    def heads(prefix: str, count: int) -> Heads:
        sizes = {k: n for k, n in descriptors.sizes.items() if f"{prefix}weights.{k}" in tensors}
        weights = {kind: torch.empty(count, scores, size) for kind, size in sizes.items()}
        return Heads(weights, torch.empty(count, scores))

    return LeaveOneOut(
        descriptors,
        Readout(scores, card.target.width),
        heads("stacked.shared.", 1 + 3 * splits),
        heads(PERSONAL, len(card.folds)) if f"{PERSONAL}offsets" in tensors else None,
        torch.empty(splits, len(card.folds), dtype=torch.long),
    )


def _folds(card: Card) -> Folds:
    regions, target, epochs = len(card.atlas.regions), card.target, card.epoch_window is not None
    folds = Folds(nn.ModuleDict() for _ in card.folds)
    for fold in folds:
        if build := BY_FOLDS.get(card.classifier):
            fold.add_module("classifier", build(regions, target.width, epochs, card.sizes))
        if card.format_version == 1:  # its judge saw the classifier's scans, and is not asked
            head = nn.Linear(regions if epochs else regions * (regions - 1) // 2, target.width)
            fold.add_module("judge", nn.ModuleDict({"head": head}))
            fold.register_buffer("typical", torch.empty(len(target.directions)))
    return folds


def _parts(model: Model) -> nn.Module:
    """Every stored module, once: the two denoisers share their Gaussian."""
    prior = model.prior
    parts = nn.ModuleDict(
        {
            "folds" if isinstance(model.ensemble, Folds) else "stacked": model.ensemble,
            "gaussian": prior.gaussian,
            "distilled": prior.distilled.networks,
            "unfractioned": prior.unfractioned.networks,
            "autoencoder": prior.autoencoder,
        }
    )
    parts.add_module("people", prior.people)
    parts.register_buffer("common", model.common)
    return parts


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
