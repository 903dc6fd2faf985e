"""Balanced accuracy on held-out samples, with an interval that respects the groups."""

import numpy as np
from torch import Tensor

from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.scores import Accuracy

DRAWS = 4000


def balanced_accuracy(cohort: Cohort, predicted: Tensor) -> Accuracy:
    """Score predictions. The interval is a Bayesian bootstrap of groups.

    Two groups' worth of guessing is added to each class, so that a perfect score on few groups is
    not above chance. The guesses favour the classes that the predictions do. The upper end leaves
    out the wrong ones, which would drag it below a high accuracy.
    """
    classes = len(cohort.classes)
    names, group = np.unique(cohort.units or cohort.groups, return_inverse=True)
    counts = np.zeros((len(names), classes, classes))
    np.add.at(counts, (group, cohort.labels.numpy(), predicted.numpy()), 1)
    right, total = counts.diagonal(axis1=1, axis2=2), counts.sum(2)

    rng = np.random.default_rng(0)
    weights = rng.exponential(size=(DRAWS, len(names)))
    group_size = total.sum(0) / (total > 0).sum(0)
    chance = (counts.sum(0) / total.sum(0)[:, None]).mean(0).clip(max=1)  # of guessing each class
    lucky, unlucky = (
        rng.gamma(2 * share, group_size, (DRAWS, classes)) for share in (chance, 1 - chance)
    )
    hits, tries = weights @ right + lucky, weights @ total + lucky
    low = float(np.quantile((hits / (tries + unlucky)).mean(1), 0.025))
    high = float(np.quantile((hits / tries).mean(1), 0.975))
    balanced = float((right.sum(0) / total.sum(0)).mean())
    confusion = counts.sum(0).astype(int).tolist()
    return Accuracy(
        balanced=balanced, low=min(low, balanced), high=max(high, balanced), confusion=confusion
    )
