"""How good explanations are. The console, the reports and the benchmarks all count from here.

Every metric is over held-out samples, failures included.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dreamr_bids.explain.explainer import Explanation
from dreamr_bids.models.decoding.judge import Judge
from dreamr_bids.models.features import class_features, connectivity, edges, present

FRECHET_COMPONENTS = 8  # of FC, and as many of the spectrum
SPECTRAL_BANDS = 4
LARGEST_R = 1 - 1e-6


@dataclass(frozen=True)
class Result:
    """What one explanation adds to a `Summary`."""

    flipped: bool
    proximity: float
    sparsity: float
    judged_before: bool | None = None  # whether a judge assigned the original to the target
    judged_after: bool = False


@dataclass(frozen=True)
class Summary:
    count: int
    flip_rate: float
    transfer: float  # among those that the judge did not assign to the target before; else NaN
    proximity: float
    sparsity: float

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Summary":
        results = list(results)
        return cls(
            len(results),
            known_mean(each.flipped for each in results),
            known_mean(each.judged_after for each in results if each.judged_before is False),
            known_mean(each.proximity for each in results),
            known_mean(each.sparsity for each in results),
        )


def known_mean(values: Iterable[float]) -> float:
    """The mean of those that are not NaN, and NaN if there are none."""
    known = [value for value in values if math.isfinite(value)]
    return fmean(known) if known else math.nan


def distances(explanation: Explanation) -> dict[str, float]:
    """Proximity (mean squared change) and sparsity (the share of entries that change by more
    than the original's standard deviation), of the series and, for a whole scan, of its FC edges.
    """
    pairs = {"": (explanation.original, explanation.counterfactual)}
    if not explanation.epoch:
        pairs["FC"] = (edges(connectivity(pairs[""][0])), edges(connectivity(pairs[""][1])))
    values = {}
    for kind, (original, counterfactual) in pairs.items():
        change = counterfactual - original
        values[f"Proximity{kind}"] = float(change.square().mean())
        values[f"Sparsity{kind}"] = float(
            (change.abs() > original.std(correction=0)).float().mean()
        )
    return values


def result_of(explanation: Explanation, judge: Judge) -> Result:
    sizes, target = distances(explanation), explanation.target
    before, after = judge.verdicts(explanation.original, explanation.counterfactual, target)
    return Result(
        explanation.flipped,
        sizes["Proximity"],
        sizes["Sparsity"],
        before == target,
        after == target,
    )


def class_pairs(explanations: Sequence[Explanation]) -> set[tuple[int, int]]:
    """The pairs of classes that were turned into each other, the lower position first."""
    flipped = (each for each in explanations if each.flipped)
    return {(min(e.predicted, e.target), max(e.predicted, e.target)) for e in flipped}


def correlation(first: Tensor | np.ndarray, second: Tensor | np.ndarray) -> float:
    """Pearson's r over the entries that both have; NaN if those are too few or all alike."""
    both = torch.stack([torch.as_tensor(each).flatten().double() for each in (first, second)])
    both = both[:, both.isfinite().all(0)]
    if both.shape[1] < 3 or (both == both[:, :1]).all(1).any():
        return torch.nan
    return float(torch.corrcoef(both)[0, 1])


def stability(first: Sequence[Explanation], second: Sequence[Explanation]) -> float:
    """The mean correlation between a sample's explanations under two seeds."""
    pairs = zip(first, second, strict=True)
    return float(torch.tensor([correlation(a.difference, b.difference) for a, b in pairs]).mean())


def fisher_connectivity(scan: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Fisher's z between regions; 0 on the diagonal, and for a missing region."""
    centred = scan - scan.mean(0)
    scores = centred / np.where(missing, np.inf, np.linalg.norm(centred, axis=0))
    z = np.arctanh((scores.T @ scores).clip(-LARGEST_R, LARGEST_R))
    np.fill_diagonal(z, 0)
    return z


def map_features(sample: Tensor, epochs: bool) -> Tensor:
    """What a cohort's map is made of: a scan's edges in Fisher's z, or an epoch's mean levels."""
    if epochs:
        return sample.mean(0)
    return edges(torch.from_numpy(fisher_connectivity(sample.numpy(), ~present(sample)[0].numpy())))


def pooling_weights(back: bool, forth: bool) -> tuple[float, float]:
    """Of the mean changes into a contrast's first and second side, of which one may be absent.

    They count alike, with opposite signs, however many samples each has.
    """
    return -back / (back + forth), forth / (back + forth)


def signed_map(
    explanations: Sequence[Explanation],
    first: int,
    second: int,
    describe: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """The change in `describe`, by default `map_features`, that turns `first` into `second`.

    As at the group level, attempts that did not flip are no part of a map.
    """
    changes: dict[int, list[Tensor]] = {first: [], second: []}
    for each in explanations:
        if each.flipped and {each.predicted, each.target} == {first, second}:
            after, before = (
                describe(x) if describe else map_features(x, each.epoch)
                for x in (each.counterfactual, each.original)
            )
            changes[each.target].append(after - before)
    weights = pooling_weights(bool(changes[first]), bool(changes[second]))
    pairs = zip(weights, changes.values(), strict=True)
    return torch.stack([w * torch.stack(own).mean(0) for w, own in pairs if own]).sum(0)


def agreement(explanations: Sequence[Explanation], features: Tensor, labels: Tensor) -> float:
    """The correlation of the signed map with the class difference in real samples' `map_features`,
    averaged over the pairs of classes that were turned into each other.
    """
    return known_mean(
        correlation(
            signed_map(explanations, first, second),
            features[labels == second].mean(0) - features[labels == first].mean(0),
        )
        for first, second in sorted(class_pairs(explanations))
    )


def plausibility(
    explanations: Sequence[Explanation], real: Sequence[Tensor], labels: Tensor
) -> float:
    """The Frechet distance from counterfactuals to real samples of their target class, averaged
    over the targets.

    The features are the leading principal components of the real samples' `class_features`, and
    of their regions' log power in equal bands. Each of the two sets has a total variance of one.
    """
    epochs = explanations[0].epoch
    samples = [*real, *(each.counterfactual for each in explanations)]
    parts = []
    for describe in (lambda sample: class_features(sample, epochs), _log_band_power):
        features = torch.stack([describe(sample) for sample in samples])
        features -= features[: len(real)].mean(0)
        products = (features @ features[: len(real)].T).double()
        variance, axes = torch.linalg.eigh(products[: len(real)])
        variance, axes = variance[-FRECHET_COMPONENTS:], axes[:, -FRECHET_COMPONENTS:]
        parts.append(products @ axes / (variance * variance.sum() / len(real)).sqrt())
    of_real, of_made = torch.cat(parts, dim=1).split([len(real), len(explanations)])
    targets = torch.tensor([each.target for each in explanations])
    values = [frechet(of_made[targets == c], of_real[labels == c]) for c in targets.unique()]
    return sum(values) / len(values)


def frechet(first: Tensor, second: Tensor) -> float:
    """|m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^(1/2)), for two (samples, features) sets."""
    a, b = ((x - x.mean(0)) / max(1, len(x) - 1) ** 0.5 for x in (first, second))
    shared = torch.linalg.svdvals(torch.linalg.qr(a).R @ torch.linalg.qr(b).R.T).sum()
    apart = (first.mean(0) - second.mean(0)).square().sum()
    return float(apart + a.square().sum() + b.square().sum() - 2 * shared)


def _log_band_power(sample: Tensor) -> Tensor:
    power = torch.fft.rfft(sample.T, norm="ortho").abs().square()
    return (functional.adaptive_avg_pool1d(power, SPECTRAL_BANDS) + 1e-2).log().flatten()
