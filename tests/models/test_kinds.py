import numpy as np
import pytest
import torch
from scipy.linalg import logm

from dreamr_bids.models import kinds
from dreamr_bids.models.decoding.descriptors import Descriptors, _Logarithm
from dreamr_bids.models.features import edges, from_edges, standardise
from dreamr_bids.models.guidance import KINDS
from dreamr_bids.models.randomness import stream

SCAN = standardise(torch.randn(90, 5, generator=stream(0)))


def test_a_lag_is_positive_where_the_row_leads():
    scan = SCAN.clone()
    scan[:, 1] = scan[:, 0].roll(1)
    lags = kinds.lagged_coupling(scan)
    assert float(lags[0, 1]) == pytest.approx(0.5, abs=0.08)
    torch.testing.assert_close(kinds.lagged_coupling(scan.flip(0)), -lags)


@pytest.mark.parametrize("frames", [200, 731])
def test_a_wave_has_its_variance_in_its_own_band(frames):
    frequencies = torch.tensor(kinds.band_centres(tr=2.0)[2:])
    power = kinds.band_power(
        torch.cos(2 * torch.pi * 2.0 * torch.arange(frames)[:, None] * frequencies)
    )
    torch.testing.assert_close(power.sum(0), torch.ones(4))
    assert (power[2:].diagonal() > 0.88).all()


@pytest.mark.parametrize("entries", [25, 10**6])
def test_variability_is_the_deviation_of_windowed_correlations(entries, monkeypatch):
    monkeypatch.setattr(kinds, "WINDOW_ENTRIES", entries)
    windows = [np.corrcoef(SCAN[start : start + 12].T) for start in range(0, 79, 6)]
    np.testing.assert_allclose(kinds.variability(SCAN, 12), np.std(windows, axis=0), atol=1.1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("frames", [3, 90])
def test_a_missing_region_measures_nothing_and_breaks_no_gradient(kind, frames):
    scan = (SCAN[:frames] * torch.tensor([1, 1, 0, 1, 1])).requires_grad_()
    torch.testing.assert_close(kinds.measure(kind, scan)[:, 2].sum(), torch.zeros(()))
    descriptors = Descriptors(5, False, 12)
    descriptors.whitening.fit([SCAN])
    assert torch.autograd.grad(descriptors(scan, kind).sum(), scan)[0].isfinite().all()


def test_the_matrix_logarithm_and_its_gradient_at_equal_eigenvalues():
    def logarithm(root):
        return _Logarithm.apply(root @ root.T + torch.eye(5))

    root = SCAN[:2].T.double().requires_grad_()  # three eigenvalues are 1
    expected = logm((root @ root.T).detach().numpy() + np.eye(5))
    np.testing.assert_allclose(logarithm(root).detach(), expected, atol=1e-9)
    assert torch.autograd.gradcheck(logarithm, root)


@pytest.mark.parametrize("regions", [2, 3, 7, 400])
def test_edges_go_back_to_their_matrix(regions):
    values = torch.randn(2, regions * (regions - 1) // 2, generator=stream(0))
    assert torch.equal(edges(from_edges(values).mT), values)
