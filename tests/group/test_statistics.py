import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import squareform

from dreamr_bids.bayes.mixture import sign_probabilities
from dreamr_bids.group.features import Features
from dreamr_bids.group.moments import TwoSides
from dreamr_bids.signals.regions import Atlas

ATLAS = Atlas("toy", tuple("wxyz"), (1, 2, 3, 4), ("B", "A", "B", "A"))


def estimate(rows):
    sides = TwoSides(slice(0, 2))
    for row in rows:
        sides.add(*row)
    return sides.estimate((-1, 1))


@pytest.mark.parametrize("paired", [False, True])
def test_a_contrast_is_a_t_test(paired):
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((2, 9, 3)) + 3 * rng.standard_normal((9, 3))
    apart = [(row, None) for row in first] + [(None, row) for row in second]
    found = estimate(zip(first, second, strict=True) if paired else apart)
    test = (stats.ttest_rel if paired else stats.ttest_ind)(second, first)
    np.testing.assert_allclose(found.mean / found.error, test.statistic)
    np.testing.assert_allclose(2 * stats.norm.sf(np.abs(found.z)), test.pvalue)
    np.testing.assert_allclose(found.pseudo_values.mean(0), found.mean[:2])
    np.testing.assert_allclose(stats.sem(found.pseudo_values), found.error[:2])


def test_errors_are_calibrated_for_families_of_one_or_both_classes_with_gaps():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((30, 2, 4000)) + 2 * rng.standard_normal((30, 1, 4000))
    values[rng.random(values.shape) < 0.1] = np.nan
    rows = [(a if n % 3 else None, b if n % 3 != 1 else None) for n, (a, b) in enumerate(values)]
    assert estimate(rows).z.std() == pytest.approx(1, abs=0.04)


def test_two_units_give_no_evidence():
    assert np.isnan(estimate([(np.zeros(2), np.full(2, 9.0 + n)) for n in range(2)]).z).all()


@pytest.mark.parametrize("shift", [0, 1])
def test_noise_is_not_believed_even_if_features_share_it(shift):
    z = shift + np.sqrt(1 - 0.3 * shift) * np.random.default_rng(0).standard_normal(20_000)
    assert (np.maximum(*sign_probabilities(z)) > 0.95).mean() < 5e-4


def test_a_few_effects_among_many_are_found_with_their_signs():
    z = np.random.default_rng(0).standard_normal(20_000)
    z[:4] = 7, -7, 40, np.nan
    positive, negative = sign_probabilities(z)
    assert (list(np.flatnonzero(positive > 0.95)), list(np.flatnonzero(negative > 0.95))) == (
        [0, 2],
        [1],
    )


def test_features_are_fisher_transformed_and_pass_over_a_missing_region():
    scan = np.random.default_rng(0).standard_normal((30, 4))
    z = np.arctanh(np.corrcoef(scan.T) - np.eye(4))
    features = Features(ATLAS, epochs=False, tr=2.0)
    vector = features.of(scan, np.array([False, False, False, True]))
    np.testing.assert_allclose(
        squareform(vector[features.parts["edges"]])[:3, :3], z[:3, :3], atol=1e-6
    )
    np.testing.assert_allclose(vector[features.regions], [*z[:3, :3].sum(0) / 2, np.nan], atol=1e-6)
    assert features.block_names == [("A", "A"), ("A", "B"), ("B", "B")]
    np.testing.assert_allclose(
        vector[features.parts["networks"]], [np.nan, (z[0, 1] + z[1, 2]) / 2, z[0, 2]], atol=1e-6
    )
