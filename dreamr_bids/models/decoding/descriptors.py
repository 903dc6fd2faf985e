"""What the default classifier is linear in: a vector for each kind of difference."""

from typing import Any

import torch
from torch import Tensor, nn

from dreamr_bids.models.features import (
    Whitening,
    connectivity,
    edges,
    levels_and_slopes,
    standardise,
    upper_triangle,
)
from dreamr_bids.models.guidance import ACTIVITY, CONNECTIVITY, KINDS, LAG, SPECTRUM, VARIABILITY
from dreamr_bids.models.kinds import BANDS, band_power, lagged_coupling, variability

LEAST_POWER = 0.01  # a share of the variance; a filtered-out band holds rounding error alone


class Descriptors(nn.Module):
    """Maps (batch, time, regions) and a kind to (batch, features)."""

    def __init__(self, regions: int, epochs: bool, window: int) -> None:
        super().__init__()
        self.whitening, self.window = Whitening(regions), window
        pairs = regions * (regions - 1) // 2
        sizes = dict(zip(KINDS, (pairs + regions, pairs, BANDS * regions, pairs), strict=True))
        self.sizes = {ACTIVITY: 2 * regions} if epochs else sizes

    def forward(self, samples: Tensor, kind: str) -> Tensor:
        if kind == CONNECTIVITY:
            return self._tangent(samples)
        if kind == LAG:
            return edges(lagged_coupling(self.whitening(standardise(samples))))
        if kind == SPECTRUM:
            power = (band_power(samples) + LEAST_POWER).log()
            return (power - power.mean(-1, keepdim=True)).flatten(-2)  # scanners differ in the mean
        if kind == VARIABILITY:
            return edges(variability(samples, self.window))
        return levels_and_slopes(self.whitening(samples))

    def _tangent(self, scans: Tensor) -> Tensor:
        """Correlations, shrunk halfway to the identity, in the tangent space at their mean."""
        white = self.whitening.matrix
        identity = torch.eye(len(white), dtype=torch.bool, device=white.device)
        shrunk = (connectivity(scans) / 2).masked_fill(identity, 1)
        return upper_triangle(_Logarithm.apply(white @ shrunk @ white))


class _Logarithm(torch.autograd.Function):
    """Of positive definite matrices. Unlike `eigh`'s, its gradient survives equal eigenvalues."""

    @staticmethod
    def forward(context: Any, matrices: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(matrices)
        context.save_for_backward(values, vectors)
        return vectors * values.log()[..., None, :] @ vectors.mT

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Tensor:
        """Each entry in the eigenbasis is scaled by (log a - log b) / (a - b)."""
        values, vectors = context.saved_tensors
        ratio = values[..., :, None] / values[..., None, :] - 1
        divided = torch.where(ratio == 0, 1, ratio.log1p() / ratio) / values[..., None, :]
        return vectors @ (vectors.mT @ (slope + slope.mT) @ vectors * divided / 2) @ vectors.mT
