"""Cross-fitting: a classifier and a judge for each fold, which never see that fold's groups."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from dreamr_bids.models.cohort import Cohort, assign_folds
from dreamr_bids.models.decoding.bolt import Bolt
from dreamr_bids.models.decoding.connectome import Connectome
from dreamr_bids.models.decoding.judge import Judge
from dreamr_bids.models.decoding.prediction import Classifier, predict
from dreamr_bids.models.presets import CLASSIFIERS, Preset
from dreamr_bids.models.randomness import seeded
from dreamr_bids.models.scores import Accuracy
from dreamr_bids.models.training.trainer import Trainer

BUILT_IN: dict[str, Callable[[int, int, bool, Preset], Bolt | Connectome]] = dict(
    zip(CLASSIFIERS, (Bolt, Connectome), strict=True)
)


class Fold(nn.Module):
    """What was fitted without one fold's groups. A user's own classifier is not held here."""

    typical: Tensor  # (directions,): the margin typical of the training samples in each

    def __init__(self, classifier: nn.Module | None, judge: Judge, typical: Tensor) -> None:
        super().__init__()
        self.classifier, self.judge = classifier, judge
        self.register_buffer("typical", typical)


@dataclass(frozen=True)
class CrossFit:
    """The folds, and what each labelled sample's own fold predicts for it."""

    folds: list[Fold]
    fold_of: dict[str, int]  # by group
    labelled: Cohort
    outputs: Tensor  # a row for each labelled sample

    @property
    def accuracy(self) -> Accuracy:
        return self.labelled.score(self.labelled.target.predict(self.outputs))


def fit_classifier(
    kind: str, cohort: Cohort, preset: Preset, trainer: Trainer, name: str
) -> nn.Module:
    """Fit a built-in classifier to a labelled cohort, as the stage `name`."""
    regions = cohort.series[0].shape[1]
    with seeded(trainer.seed, name):
        classifier = BUILT_IN[kind](regions, cohort.target.width, cohort.epochs, preset)
    classifier.fit(cohort.with_matched_lengths(), trainer, name)
    return classifier


def cross_fit(
    cohort: Cohort, classifier: str | Classifier, preset: Preset, count: int, trainer: Trainer
) -> CrossFit:
    """Fit a built-in classifier, named by a string, and a judge for each of `count` folds."""
    labelled = cohort.labelled()
    fold_of = assign_folds(labelled.samples, cohort.target, count, trainer.seed)
    membership = torch.tensor([fold_of[group] for group in labelled.groups])

    def fit_fold(fold: int, trainer: Trainer) -> tuple[Fold, Tensor]:
        training = labelled.subset(membership != fold)
        fitted, name = None, f"classifier fold {fold + 1}"
        if isinstance(classifier, str):
            fitted = fit_classifier(classifier, training, preset, trainer, name)
            outputs = predict(fitted, labelled.series, trainer.device)
        else:
            outputs = own_outputs
        typical = cohort.target.typical_margins(outputs[membership != fold])
        return Fold(fitted, Judge.fit(training), typical).cpu(), outputs

    if not isinstance(classifier, str):
        own_outputs = predict(classifier, labelled.series, trainer.device)
    done = trainer.each([partial(fit_fold, fold) for fold in range(count)], preset.large)
    held_out = torch.stack([outputs for _, outputs in done])[
        membership, torch.arange(len(membership))
    ]
    return CrossFit([fold.to(trainer.device) for fold, _ in done], fold_of, labelled, held_out)
