"""Differentiable summaries of scans shaped (..., time, regions)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dreamr_bids.models.networks.dense import linear

FLAT = 1e-10  # the variance below which a region counts as missing


def standardise(scans: Tensor) -> Tensor:
    """Z-score each region over time. A constant region becomes zero, and gets no gradient."""
    centred = scans - scans.mean(-2, keepdim=True)
    variance = centred.square().mean(-2, keepdim=True)
    return centred * torch.where(variance > FLAT, variance.clamp(min=FLAT).rsqrt(), 0)


def present(scans: Tensor) -> Tensor:
    """Which regions hold a signal, shaped (..., 1, regions); a missing region is all zero."""
    return (scans != 0).any(-2, keepdim=True)


def connectivity(scans: Tensor) -> Tensor:
    """Pearson correlations, shaped (..., regions, regions); zero for a missing region."""
    scores = standardise(scans)
    return scores.mT @ scores / scans.shape[-2]


def class_features(samples: Tensor, epochs: bool) -> Tensor:
    """What classes are compared on: the FC edges of scans, the mean levels of epochs."""
    return samples.mean(-2) if epochs else edges(connectivity(samples))


def edges(matrices: Tensor) -> Tensor:
    """The entries above the diagonal, row by row."""
    regions = matrices.shape[-1]
    source, target = torch.triu_indices(regions, regions, offset=1, device=matrices.device)
    return matrices[..., source, target]


def from_edges(values: Tensor) -> Tensor:
    """The symmetric matrices that have these `edges`, and zero on the diagonal."""
    regions = round(0.5 + (2 * values.shape[-1]) ** 0.5)
    source, target = torch.triu_indices(regions, regions, offset=1, device=values.device)
    matrices = values.new_zeros(*values.shape[:-1], regions, regions)
    matrices[..., source, target] = values
    return matrices + matrices.mT


def upper_triangle(matrices: Tensor) -> Tensor:
    """Symmetric matrices as vectors, in which the diagonal has its true weight."""
    source, target = torch.triu_indices(*matrices.shape[-2:], device=matrices.device)
    return matrices[..., source, target] * torch.where(source == target, 0.5**0.5, 1)


def second_moments(scans: Sequence[Tensor]) -> Tensor:
    """The mean of x x' over all frames, in double precision: the covariance of z-scored scans."""
    total = torch.zeros(2 * scans[0].shape[1:], dtype=torch.float64, device=scans[0].device)
    for scan in scans:
        total += scan.T @ scan
    return total / sum(len(scan) for scan in scans)


def ramp(epochs: Tensor) -> Tensor:
    """Each frame's place in its epoch, shaped (time, 1): zero mean, and about unit variance."""
    frames = epochs.shape[-2]
    return (
        (torch.arange(frames, device=epochs.device)[:, None] - (frames - 1) / 2) * 12**0.5 / frames
    )


def levels_and_slopes(epochs: Tensor) -> Tensor:
    return torch.cat([epochs, epochs * ramp(epochs)], dim=-1).mean(-2)


class Whitening(nn.Module):
    """Multiplies frames by (C + I)^(-1/2), scaled to unit variance, for the cohort's covariance C.

    A few global components otherwise drown the rest. The identity keeps the weakest components,
    which are mostly measurement noise, from being blown up.
    """

    matrix: Tensor

    def __init__(self, regions: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(regions, regions))  # until `fit`

    def fit(self, samples: Sequence[Tensor]) -> None:
        variance, basis = torch.linalg.eigh(second_moments(samples))
        damped = variance + variance.mean()
        gain = (damped * (variance / damped).mean()).rsqrt()
        self.matrix.copy_(basis * gain @ basis.T)

    def forward(self, scans: Tensor) -> Tensor:
        return linear(scans, self.matrix)  # it is symmetric
