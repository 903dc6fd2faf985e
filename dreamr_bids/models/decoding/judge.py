"""The judge: a linear classifier of the same training scans, whose verdicts give transfer."""

import torch
from torch import Tensor, nn

from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.features import class_features
from dreamr_bids.models.randomness import stream
from dreamr_bids.models.targets import Target

MOST_FEATURES = 2**28


class Judge(nn.Module):
    """A linear model of FC edges, or of an epoch's mean levels. No method ever sees it."""

    def __init__(self, head: nn.Linear, target: Target, epochs: bool) -> None:
        super().__init__()
        self.head, self.target, self.epochs = head, target, epochs

    @classmethod
    def untrained(cls, regions: int, target: Target, epochs: bool) -> "Judge":
        features = regions if epochs else regions * (regions - 1) // 2
        return cls(nn.Linear(features, target.width), target, epochs)

    @classmethod
    def fit(cls, cohort: Cohort) -> "Judge":
        """A cohort whose features would pass a gigabyte is thinned at random, side by side."""
        size, target = len(class_features(cohort.series[0], cohort.epochs)), cohort.target
        most = max(2, MOST_FEATURES // size // len(target.directions))
        order, sides = torch.randperm(len(cohort.labels), generator=stream("judge")), cohort.sides
        rows = torch.cat([order[sides[order] == side][:most] for side in sides.unique()])
        features = torch.empty(len(rows), size)
        for place, row in enumerate(rows.tolist()):
            features[place] = class_features(cohort.series[row], cohort.epochs)
        return cls(target.fit_linear(features, cohort.labels[rows]), target, cohort.epochs)

    def forward(self, samples: Tensor) -> Tensor:
        return self.head(class_features(samples, self.epochs))

    def verdicts(self, original: Tensor, counterfactual: Tensor, direction: int) -> tuple[int, int]:
        """Where it puts a (time, regions) sample, before and after a change in that direction."""
        outputs = self(torch.stack([original, counterfactual]).to(self.head.weight.device)).cpu()
        goals = self.target.goals(outputs[[0, 0]], torch.tensor([direction] * 2))
        before, after = self.target.probabilities(outputs, goals).argmax(1).tolist()
        return before, after
