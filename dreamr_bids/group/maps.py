"""A method's map of a pair of classes, and the probability that real scans bear it out.

All explanations of a cohort come from classifiers trained on much the same scans, so they agree
with each other even when those learned nothing. The evidence therefore comes from the true labels.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dreamr_bids.bayes.glm import fit_glm
from dreamr_bids.bayes.graph import Graph
from dreamr_bids.bayes.mixture import sign_probabilities
from dreamr_bids.bayes.noise import Recording
from dreamr_bids.bayes.posterior import Effect
from dreamr_bids.explain.metrics import correlation
from dreamr_bids.group.collect import Collector
from dreamr_bids.group.moments import Estimate
from dreamr_bids.group.units import Pair

FLAGGED = 0.95
FEWEST_FOR_A_FIELD = 6  # units


@dataclass(frozen=True, eq=False)
class RealDifference:
    """The second class minus the first, in real scans."""

    estimate: Estimate
    positive: np.ndarray  # P(difference > 0)
    negative: np.ndarray
    glm: np.ndarray | None  # for task data: the regional contrast of a GLM
    units: tuple[int, int]


@dataclass(frozen=True, eq=False)
class CohortMap:
    """Vectors over `Features`. A positive effect means more in the pair's second class."""

    method: str
    pair: Pair
    towards: tuple[np.ndarray | None, np.ndarray | None]  # the mean change into each class
    units: tuple[int, int]  # behind each of those
    effect: np.ndarray
    sd: np.ndarray
    probability: np.ndarray
    flagged: np.ndarray
    size: np.ndarray  # the regional root-mean-square change
    real: RealDifference
    agreement: float  # with the real difference in all scans, each explained as held out
    fold_agreement: float
    consistency: float


def real_difference(collector: Collector, pair: Pair, graph: Graph | None) -> RealDifference:
    """A region must convince both with its neighbours' help and without it.

    Regions share much of their noise, which a spatial prior alone would take for an effect.
    """
    features, sides = collector.features, collector.real[pair]
    if not all(sides.units):
        unknown, zero = np.full(features.blocks.stop, np.nan), np.zeros(features.blocks.stop)
        return RealDifference(
            Estimate(unknown, unknown, unknown, unknown), zero, zero, None, (0, 0)
        )
    estimate = sides.estimate((-1, 1))
    z = estimate.z
    parts = [
        sign_probabilities(z[kind]) for kind in (features.regions, features.edges, features.blocks)
    ]
    positive, negative = np.concatenate(parts, axis=1)
    field, at = regional_posterior(estimate, graph), features.regions
    positive[at], negative[at] = (
        np.fmin(positive[at], field.above()),
        np.fmin(negative[at], field.below()),
    )
    responses, glm = collector.responses[pair], None
    if all(responses.units):
        glm = regional_posterior(responses.estimate((-1, 1)), graph).mean
    return RealDifference(estimate, positive, negative, glm, (sides.units[0], sides.units[1]))


def cohort_map(
    collector: Collector,
    method: str,
    pair: Pair,
    real: RealDifference,
    graph: Graph | None,
    trusted: bool,
) -> CohortMap:
    """Pool both directions with equal weight. Without a `trusted` classifier nothing is flagged."""
    features, sides = collector.features, collector.changes[method, pair]
    back, forth = (count > 0 for count in sides.units)
    estimate = sides.estimate((-back / (back + forth), forth / (back + forth)))
    effect, sd = estimate.mean.copy(), np.where(estimate.error > 0, estimate.error, np.nan)
    field = regional_posterior(estimate, graph)
    effect[features.regions], sd[features.regions] = field.mean, field.sd
    explained = Effect(effect, sd)
    probability = np.nan_to_num(
        np.where(effect > 0, explained.above() * real.positive, explained.below() * real.negative)
    )
    if not trusted:
        probability[:] = np.nan
    agreement, consistency = _across_folds(collector, method, pair)
    return CohortMap(
        method=method,
        pair=pair,
        towards=(sides.sides[0].value if back else None, sides.sides[1].value if forth else None),
        units=(sides.units[0], sides.units[1]),
        effect=effect,
        sd=sd,
        probability=probability,
        flagged=probability >= FLAGGED,
        size=collector.sizes[method, pair].value,
        real=real,
        agreement=correlation(effect[features.main], real.estimate.mean[features.main]),
        fold_agreement=agreement,
        consistency=consistency,
    )


def regional_posterior(estimate: Estimate, graph: Graph | None) -> Effect:
    """The regions' posterior under a Matérn prior over neighbouring parcels.

    Without positions for the parcels, or with very few units, it is each region's own estimate.
    """
    rows = estimate.pseudo_values
    at = slice(0, rows.shape[1])
    mean, sd = (
        estimate.mean[at].copy(),
        np.where(estimate.error[at] > 0, estimate.error[at], np.nan),
    )
    known = np.isfinite(sd)
    if graph is not None and len(rows) >= FEWEST_FOR_A_FIELD and known.sum() > 2:
        scale = np.median(rows[:, known].std(0))
        recording = Recording(rows[:, known] / scale, np.ones((len(rows), 1)))
        posterior = fit_glm([recording], graph.among(known), order=0).contrast([scale])
        mean[known], sd[known] = posterior.mean, posterior.sd
    return Effect(mean, sd)


def _across_folds(collector: Collector, method: str, pair: Pair) -> tuple[float, float]:
    """The mean correlation of a fold's map with its own held-out scans' class difference, and with
    the other folds' maps. Pooled over folds, the first would compare classifiers with their own
    training data.
    """
    real = collector.real_by_fold
    maps = {
        k: mean.value
        for (k, *key), mean in collector.changes_by_fold.items()
        if key == [method, pair]
    }
    agreements = [
        correlation(own, real[fold, pair[1]].value - real[fold, pair[0]].value)
        for fold, own in maps.items()
        if all((fold, name) in real for name in pair)
    ]
    consistencies = [correlation(*two) for two in combinations(maps.values(), 2)]
    return _mean(agreements), _mean(consistencies)


def _mean(values: list[float]) -> float:
    known = [value for value in values if np.isfinite(value)]
    return float(np.mean(known)) if known else np.nan
