import numpy as np
import pytest
import torch
from scipy.fft import dct

from dreamr_bids.models.diffusion.denoiser import Denoiser
from dreamr_bids.models.diffusion.gaussian import GaussianProcess
from dreamr_bids.models.diffusion.schedule import levels, merged_estimate, step
from dreamr_bids.models.randomness import stream


@pytest.fixture(scope="module")
def gaussian(planted):
    process = GaussianProcess(planted.scans.shape[2])
    process.fit(list(torch.tensor(planted.scans)))
    return process


@pytest.mark.parametrize(("time", "frames"), [(1, 9), (256, 9), (700, 30)])
def test_denoiser_is_the_posterior_mean(gaussian, time, frames):
    axes = np.kron(dct(np.eye(frames), axis=0, norm="ortho").T, gaussian.basis.numpy())
    covariance = axes * gaussian.power(frames).numpy().ravel() @ axes.T
    noisy = torch.randn(1, frames, len(gaussian.basis), generator=stream(0))
    a, s = map(float, levels(time))
    exact = (
        a
        * covariance
        @ np.linalg.solve(a**2 * covariance + s**2 * np.eye(len(axes)), noisy.numpy().ravel())
    )
    np.testing.assert_allclose(gaussian(noisy, time).ravel(), exact, atol=0.02)


@pytest.mark.parametrize("frames", [5, 80, 1000])
def test_spectrum_keeps_the_variance_at_any_length(gaussian, frames):
    assert float(gaussian.power(frames).mean()) == pytest.approx(1, abs=1e-3)


def test_distilled_gaussian_equals_all_its_steps(gaussian):
    noisy = torch.randn(2, 20, len(gaussian.basis), generator=stream(0))
    many, few = (Denoiser(gaussian, stride=stride).roll_out(noisy, 512) for stride in (1, 128))
    torch.testing.assert_close(few, many, atol=2e-3, rtol=0)


def test_merged_estimate_ends_where_two_steps_do():
    noisy, first, second = torch.randn(3, 4, generator=stream(0))
    twice = step(step(noisy, first, 384, 320), second, 320, 256)
    torch.testing.assert_close(
        step(noisy, merged_estimate(first, second, 384, 64), 384, 256), twice
    )


def test_step_follows_its_formula():
    noisy, estimate = torch.randn(2, 4, generator=stream(0))
    (a_t, s_t), (a_u, s_u) = levels(512), levels(384)
    expected = a_u * estimate + s_u * (noisy - a_t * estimate) / s_t
    torch.testing.assert_close(step(noisy, estimate, 512, 384), expected)
