"""The judge: a linear classifier of other people's scans, whose verdicts give transfer."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.targets import Target


@dataclass(frozen=True)
class Judge:
    """A linear model of a sample's features, such as FC edges. No method ever sees it.

    Fit it to people whom the explained classifier never saw. Otherwise both fit the same noise,
    and it follows every counterfactual, whatever the labels.
    """

    head: nn.Linear
    target: Target
    describe: Callable[[Tensor], Tensor]  # a sample's features

    @classmethod
    def fit(cls, cohort: Cohort, describe: Callable[[Tensor], Tensor]) -> "Judge":
        features = torch.stack([describe(each) for each in cohort.series])
        return cls(cohort.target.fit_linear(features, cohort.labels), cohort.target, describe)

    def verdicts(self, original: Tensor, counterfactual: Tensor, direction: int) -> tuple[int, int]:
        """Where it puts a (time, regions) sample, before and after a change in that direction."""
        outputs = self.head(torch.stack([self.describe(original), self.describe(counterfactual)]))
        goals = self.target.goals(outputs[[0, 0]], torch.tensor([direction] * 2))
        before, after = self.target.probabilities(outputs, goals).argmax(1).tolist()
        return before, after
