"""The judge: a linear classifier of the same training scans, whose verdicts give transfer."""

import torch
from torch import Tensor, nn

from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.features import class_features
from dreamr_bids.models.logistic import fit_logistic
from dreamr_bids.models.randomness import stream

MOST_FEATURES = 2**28


class Judge(nn.Module):
    """Logistic regression on FC edges, or on an epoch's mean levels. No method ever sees it."""

    def __init__(self, head: nn.Linear, epochs: bool) -> None:
        super().__init__()
        self.head, self.epochs = head, epochs

    @classmethod
    def untrained(cls, regions: int, classes: int, epochs: bool) -> "Judge":
        return cls(nn.Linear(regions if epochs else regions * (regions - 1) // 2, classes), epochs)

    @classmethod
    def fit(cls, cohort: Cohort) -> "Judge":
        """A cohort whose features would pass a gigabyte is thinned at random, class by class."""
        size = len(class_features(cohort.samples[0], cohort.epochs))
        most = max(2, MOST_FEATURES // size // len(cohort.classes))
        order = torch.randperm(len(cohort.labels), generator=stream("judge"))
        rows = torch.cat([order[cohort.labels[order] == c][:most] for c in cohort.labels.unique()])
        features = torch.empty(len(rows), size)
        for place, row in enumerate(rows.tolist()):
            features[place] = class_features(cohort.samples[row], cohort.epochs)
        return cls(fit_logistic(features, cohort.labels[rows]), cohort.epochs)

    def forward(self, samples: Tensor) -> Tensor:
        return self.head(class_features(samples, self.epochs))

    def verdicts(self, original: Tensor, counterfactual: Tensor) -> tuple[int, int]:
        """The class it assigns to a (time, regions) sample, before and after the change."""
        pair = torch.stack([original, counterfactual]).to(self.head.weight.device)
        before, after = self(pair).argmax(1).tolist()
        return before, after
