"""How good explanations are. Every metric is over held-out samples, failures included."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dreamr_bids.explain.explainer import Explanation
from dreamr_bids.explain.tally import Result
from dreamr_bids.models.features import class_features, connectivity, edges
from dreamr_bids.models.judge import Judge

FRECHET_COMPONENTS = 8  # of FC, and as many of the spectrum
SPECTRAL_BANDS = 4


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
    """What a `Tally` counts towards the flip rate, transfer and proximity."""
    before, after = judge.verdicts(explanation.original, explanation.counterfactual)
    target, proximity = explanation.target, float(explanation.difference.square().mean())
    return Result(explanation.flipped, before == target, after == target, proximity)


def class_pairs(explanations: Sequence[Explanation]) -> set[tuple[int, int]]:
    """The pairs of classes that were turned into each other, the lower position first."""
    return {(min(e.predicted, e.target), max(e.predicted, e.target)) for e in explanations}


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


def signed_map(explanations: Sequence[Explanation], first: int, second: int) -> Tensor:
    """The mean change that turns class `first` into `second`, in FC edges or an epoch's levels.

    Changes in the opposite direction count with the opposite sign.
    """
    changes = [
        (1 if each.target == second else -1)
        * (
            class_features(each.counterfactual, each.epoch)
            - class_features(each.original, each.epoch)
        )
        for each in explanations
        if {each.predicted, each.target} == {first, second}
    ]
    return torch.stack(changes).mean(0)


def agreement(explanations: Sequence[Explanation], features: Tensor, labels: Tensor) -> float:
    """The correlation of the signed map with the real difference in `class_features`, averaged
    over the pairs of classes that were explained.
    """
    values = [
        correlation(
            signed_map(explanations, first, second),
            features[labels == second].mean(0) - features[labels == first].mean(0),
        )
        for first, second in sorted(class_pairs(explanations))
    ]
    return sum(values) / len(values)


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
