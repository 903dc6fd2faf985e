"""Samples with their series, and their division into folds that keep each group together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dreamr_bids.dataset.samples import Sample, Value
from dreamr_bids.errors import InputError
from dreamr_bids.models.kinds import SHORTEST_WINDOW
from dreamr_bids.models.randomness import derive_seed, stream
from dreamr_bids.models.scores import Accuracy
from dreamr_bids.models.targets import Target


@dataclass(frozen=True)
class Cohort:
    """Whole z-scored scans, or epochs cut from them, each with its row of the table of samples."""

    series: Sequence[Tensor]  # each (time, regions)
    samples: Sequence[Sample]
    target: Target
    epochs: bool = False  # an epoch keeps its mean level; a scan has none
    window: int = SHORTEST_WINDOW  # frames, for the variability of connectivity

    @classmethod
    def of(
        cls,
        series: Sequence[Tensor],
        values: Iterable[Value],
        target: Target,
        groups: Iterable[object] | None = None,
        epochs: bool = False,
    ) -> "Cohort":
        """A cohort of plain arrays. Without `groups`, each sample is a participant of its own."""
        names = map(str, range(len(series)) if groups is None else groups)
        rows = [Sample("", name, name, name, v) for name, v in zip(names, values, strict=True)]
        return cls(series, rows, target, epochs)

    @cached_property
    def labels(self) -> Tensor:
        """Every sample must have a target; see `labelled`."""
        return self.target.encode([sample.target for sample in self.samples])

    @property
    def sides(self) -> Tensor:
        return self.target.sides(self.labels)

    @property
    def groups(self) -> list[str]:
        return [sample.group for sample in self.samples]

    @property
    def fewest_groups(self) -> int:
        """On any side of the target."""
        return min(_count_groups(self.samples, self.target))

    def deal(self, count: int, turn: int = 0) -> list[Tensor]:
        """Which samples each of `count` like parts holds. The data and `turn` alone decide."""
        part_of = assign_folds(self.samples, self.target, count, turn)
        parts = torch.tensor([part_of[group] for group in self.groups])
        return [parts == part for part in range(count)]

    def labelled(self) -> "Cohort":
        return self.subset(torch.tensor([sample.target is not None for sample in self.samples]))

    def subset(self, kept: Tensor) -> "Cohort":
        """The samples where a boolean vector is true."""
        rows = kept.nonzero().flatten().tolist()
        return replace(
            self, series=[self.series[n] for n in rows], samples=[self.samples[n] for n in rows]
        )

    def shuffled(self, turn: int) -> "Cohort":
        """With the targets dealt out at random: to participants, if each has just one."""
        keys: Sequence[object] = [each.participant for each in self.samples]
        if len(set(keys)) < len({(each.participant, each.target) for each in self.samples}):
            keys = range(len(keys))
        targets = {key: each.target for key, each in zip(keys, self.samples, strict=True)}
        values, order = [*targets.values()], torch.randperm(len(targets), generator=stream(turn))
        dealt = dict(zip(targets, (values[n] for n in order), strict=True))
        pairs = zip(self.samples, keys, strict=True)
        return replace(self, samples=[replace(each, target=dealt[key]) for each, key in pairs])

    def score(self, predicted: Tensor) -> Accuracy:
        """Of a prediction for each sample, in a cohort that could be divided into folds."""
        score = self.target.score(self.labels, predicted, [each.unit for each in self.samples])
        assert score is not None
        return score

    def with_matched_lengths(self) -> "Cohort":
        """Trim the series until every side of the target has the same distribution of lengths.

        A predictor trained on the result has no way to tell the sides by length.
        """
        lengths = torch.tensor([len(each) for each in self.series], dtype=torch.float64)
        members = [(self.sides == side).nonzero().flatten() for side in self.sides.unique()]
        matched = lengths.clone()
        for rows in members:
            rank = (lengths[rows].argsort(stable=True).argsort().double() + 0.5) / len(rows)
            for others in members:
                theirs = lengths[others].sort().values[(rank * len(others)).long()]
                matched[rows] = torch.minimum(matched[rows], theirs)
        series = [each[: int(n)] for each, n in zip(self.series, matched, strict=True)]
        return replace(self, series=series)

    def balancing_weights(self) -> Tensor:
        """A weight for each sample that gives every side the same total, with mean 1."""
        weights = 1 / torch.bincount(self.sides)[self.sides]
        return weights / weights.mean()


def check_folds(samples: Sequence[Sample], target: Target, folds: int) -> None:
    """Refuse labelled samples of which some fold would hold none on some side of the target."""
    for name, count in zip(target.directions, _count_groups(samples, target), strict=True):
        if count < folds:
            remedy = "add participants" + (" or lower --folds" if count >= 2 else "")
            raise InputError(
                f"Too few participants to train: class {name!r} has {count} independent "
                f"participant(s) or group(s) and {folds} folds need {folds}; {remedy}."
            )


def assign_folds(
    samples: Sequence[Sample], target: Target, folds: int, seed: int
) -> dict[str, int]:
    """Give each labelled sample's group a fold from 0, with the sides spread evenly over them."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    check_folds(samples, target, folds)
    sides, groups = _sides(samples, target), [each.group for each in samples]
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=derive_seed(seed) % 2**32)
    splits = splitter.split(sides, sides, groups)
    return {groups[row]: fold for fold, (_, rows) in enumerate(splits) for row in rows}


def _count_groups(samples: Sequence[Sample], target: Target) -> list[int]:
    pairs = set(zip(_sides(samples, target), (each.group for each in samples), strict=True))
    groups = Counter(side for side, _ in pairs)
    return [groups[side] for side in range(len(target.directions))]


def _sides(samples: Sequence[Sample], target: Target) -> list[int]:
    return target.sides(target.encode([each.target for each in samples])).tolist()
