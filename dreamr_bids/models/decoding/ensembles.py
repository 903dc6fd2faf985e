"""The classifiers of one model, and which of them may speak about whom.

A *fold* is the people that one classifier never saw. Folds are numbered from 1, and someone who
took no part in training has the fold None, and gets the whole model.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dreamr_bids.errors import InputError
from dreamr_bids.models.decoding.descriptors import Descriptors
from dreamr_bids.models.decoding.prediction import Classifier
from dreamr_bids.models.decoding.stacked import Heads, Readout, Stacked

Pair = tuple[Classifier, Classifier]  # fitted to different people, and neither to the one in hand
PARTICIPANTS = "participants.safetensors"


class Folds(nn.ModuleList):
    """A classifier for each of a few folds, each under the key `classifier`."""

    @classmethod
    def of(cls, classifiers: Sequence[nn.Module]) -> "Folds":
        return cls(nn.ModuleDict({"classifier": each}) for each in classifiers)

    def classifier(self, fold: int | None) -> Classifier:
        if fold is not None:
            return self[fold - 1].get_submodule("classifier")
        members = [self.classifier(number + 1) for number in range(len(self))]
        return lambda samples: torch.stack([member(samples) for member in members]).mean(0)

    def pairs(self, fold: int | None) -> list[Pair]:
        return []  # any two share most of their people


class Own(Folds):
    """The user's own classifier, of which nothing is stored."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self._held = [classifier]

    def classifier(self, fold: int | None) -> Classifier:
        return self._held[0]


class LeaveOneOut(nn.Module):
    """The default classifier, with a fold for each group.

    `shared` has the head of the whole cohort, and then those of its thirds, split after split.
    `personal` has each fold's head, from which something of that fold's people could be read.
    """

    third_of: Tensor  # (splits, folds)

    def __init__(
        self,
        descriptors: Descriptors,
        readout: Readout,
        shared: Heads,
        personal: Heads | None,
        third_of: Tensor,
    ) -> None:
        super().__init__()
        self.descriptors, self.readout = descriptors, readout
        self.shared, self.personal = shared, personal
        self.register_buffer("third_of", third_of)

    def classifier(self, fold: int | None) -> Stacked:
        if fold is None:
            return self._with(self.shared, 0)
        if self.personal is None:
            raise InputError(
                f"The model was trained on a participant or group of this name, and lacks its "
                f"{PARTICIPANTS}; put that file back, or rename the participant if it is another."
            )
        return self._with(self.personal, fold - 1)

    def pairs(self, fold: int | None) -> list[Pair]:
        owns = [0] * len(self.third_of) if fold is None else self.third_of[:, fold - 1].tolist()

        def member(split: int, third: int) -> Stacked:
            return self._with(self.shared, 1 + 3 * split + third % 3)

        return [(member(n, own + 1), member(n, own + 2)) for n, own in enumerate(owns)]

    def _with(self, heads: Heads, row: int) -> Stacked:
        return Stacked(self.descriptors, heads.take([row]), self.readout)


Ensemble = Folds | LeaveOneOut
