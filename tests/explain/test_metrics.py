import math

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from dreamr_bids.explain import metrics
from dreamr_bids.explain.explainer import Explanation
from dreamr_bids.explain.metrics import Result, Summary
from dreamr_bids.models.features import standardise
from dreamr_bids.models.randomness import stream


def explanation(original, counterfactual, target=1, epoch=False):
    after = torch.eye(2)[target]
    return Explanation(original, counterfactual, target, 1 - after, after, 1.0, epoch)


def test_distances_follow_their_definitions():
    original = standardise(torch.randn(10, 4, generator=stream(0)))
    changed = original.clone()
    changed[:2, 0] += torch.tensor([2.0, 0.5])
    found = metrics.distances(explanation(original, changed))
    fc = (np.corrcoef(changed.T) - np.corrcoef(original.T))[np.triu_indices(4, 1)]
    assert found["Proximity"] == pytest.approx(4.25 / 40)
    assert found["Sparsity"] == pytest.approx(1 / 40)
    assert found["ProximityFC"] == pytest.approx(np.mean(fc**2), rel=1e-4)


def test_frechet_equals_the_matrix_formula():
    first, second = torch.randn(2, 30, 4, generator=stream(0)).double()
    second = 1 + second @ torch.rand(4, 4, generator=stream(1)).double()
    a, b = np.cov(first.T), np.cov(second.T)
    expected = (first.mean(0) - second.mean(0)).square().sum() + np.trace(
        a + b - 2 * sqrtm(a @ b).real
    )
    assert metrics.frechet(first, second) == pytest.approx(float(expected))


def test_real_scans_of_the_target_are_the_most_plausible(planted):
    scans, labels = torch.tensor(planted.scans), torch.tensor(planted.labels)
    noise = standardise(torch.randn(scans.shape, generator=stream(0)))
    values = [
        metrics.plausibility([explanation(x, x) for x in made], list(scans), labels)
        for made in (scans[labels == 1], scans[labels == 0], noise)
    ]
    assert values[0] == pytest.approx(0, abs=1e-4)
    assert values == sorted(values)


def test_agreement_counts_the_two_directions_with_opposite_signs():
    pattern, zero = torch.tensor([1.0, -2, 0.5]), torch.zeros(4, 3)
    features, labels = torch.stack([0 * pattern, pattern]), torch.tensor([0, 1])
    made = [explanation(zero, zero + pattern, 1, True), explanation(zero, zero - pattern, 0, True)]
    assert metrics.agreement(made, features, labels) == pytest.approx(1)
    assert metrics.agreement(made, features, 1 - labels) == pytest.approx(-1)


def test_transfer_leaves_out_what_the_judge_already_assigned():
    results = [
        Result(True, 0.1, 0, True, True),
        Result(True, 0.2, 0, False, True),
        Result(False, 0.6, 0, False, False),
    ]
    assert Summary.of(results) == Summary(3, pytest.approx(2 / 3), 0.5, pytest.approx(0.3), 0)
    assert math.isnan(Summary.of(results[:1]).transfer)
