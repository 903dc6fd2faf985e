"""Stacked kernel ridge regressions, and what they would be had a group never been seen.

Leaving a group out is exact and reaches everything that is learned from labels: the weights, the
penalty, the mixture of kernels and the threshold.
"""

from dataclasses import dataclass

import torch
from scipy.optimize import nnls
from torch import Tensor

PENALTIES = (0.2, 2.0, 20.0)  # for a kernel whose mean diagonal is one
SCEPTICISM = 2.0  # standard errors by which a later kernel must improve on the first
SHRINKAGE = 0.1  # of the mixture, which spreads it over candidates that predict alike
FALLBACK = 0.02  # the weight that the first kernel keeps even if it predicts nothing


@dataclass(frozen=True)
class Solution:
    """A score is the sum over kernels of `dual` times the kernel's row, plus `offset`."""

    dual: Tensor  # (kernels, samples, outputs)
    offset: Tensor  # (outputs,)


class Ridges:
    """One regression with a free intercept for each kernel and penalty: the candidates.

    `kernels` is (kernels, samples, samples) and `targets` is (samples, outputs). `groups`, `units`
    and `sides` hold an integer for each sample; every side counts alike in the mixture.
    """

    def __init__(
        self, kernels: Tensor, targets: Tensor, groups: Tensor, units: Tensor, sides: Tensor
    ) -> None:
        self.kernels, self.targets = kernels.double(), targets.double()
        self.groups, self.units, self.sides = groups, units, sides
        ridge = torch.tensor(PENALTIES).double()[:, None, None] * torch.eye(len(targets))
        roots = (torch.linalg.cholesky(kernel + ridge) for kernel in self.kernels)
        inverse = torch.cat([torch.cholesky_inverse(root) for root in roots])
        sums = inverse.sum(2, keepdim=True)
        self.inverse = inverse.baddbmm_(sums / sums.sum(1, keepdim=True), sums.mT, alpha=-1)
        self.dual, self._totals = self.inverse @ self.targets, self.kernels.sum(1)
        order, sizes = groups.argsort(stable=True), groups.unique(return_counts=True)[1]
        members = order.split(sizes.tolist())
        self._by_size = [
            torch.stack([rows for rows in members if len(rows) == size]) for size in sizes.unique()
        ]

    def solve(self, without: int | None = None) -> Solution:
        """The mixture of candidates, scaled so that its held-out scores have unit variance."""
        kept = self.groups != (-1 if without is None else without)
        dual, scores = self._leave_out(kept)
        weights = 1 / torch.bincount(self.sides[kept])[self.sides[kept]].double()
        weights = (weights / weights.sum())[:, None]
        scores, targets = scores[:, kept], self.targets[kept]
        means = (weights * scores).sum(1, keepdim=True)
        centred = ((scores - means) * weights.sqrt()).flatten(1)
        wanted = ((targets - (weights * targets).sum(0)) * weights.sqrt()).flatten()
        mixture = _mix(centred, wanted, len(self.units[kept].unique()))
        mixture /= (mixture @ centred).norm().clamp(min=1e-6)

        dual = (mixture[:, None, None] * dual).unflatten(0, (-1, len(PENALTIES))).sum(1)
        mean_rows = (self._totals - self.kernels[:, ~kept].sum(1)) / kept.sum()
        centre = torch.einsum("kn,kno->o", mean_rows, dual)
        return Solution(dual.float(), (-centre - mixture @ means[:, 0]).float())

    def _leave_out(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        """Each candidate's dual weights on the kept samples, and their scores when their own
        group is left out as well. Both are (candidates, samples, outputs).

        A score leaves out the mean of its training targets, which leans against its own target.
        """
        rows = self.inverse[:, ~kept]
        gain = _solve(rows[:, :, ~kept], rows)
        dual = (self.dual - gain.mT @ self.dual[:, ~kept]) * kept[:, None]
        if len(self.groups[kept].unique()) < 2:  # nobody is left to hold out
            return dual, self.kernels.repeat_interleave(len(PENALTIES), 0) @ dual
        scores, total = torch.zeros_like(dual), self.targets[kept].sum(0)
        for every in self._by_size:
            members = every[kept[every[:, 0]]]
            blocks = self.inverse[:, members[..., None], members[:, None]]
            blocks -= torch.einsum("cagi,cagj->cgij", rows[..., members], gain[..., members])
            own = self.targets[members]
            mean = (total - own.sum(1, keepdim=True)) / (kept.sum() - members.shape[1])
            scores[:, members] = own - _solve(blocks, dual[:, members]) - mean
        return dual, scores


def _solve(matrices: Tensor, sides: Tensor) -> Tensor:
    """For positive definite matrices. torch's batched LU fails once its threads have been set."""
    return torch.cholesky_solve(sides, torch.linalg.cholesky(matrices))


def _mix(scores: Tensor, wanted: Tensor, units: int) -> Tensor:
    """Non-negative least squares of centred targets on the candidates' centred scores.

    All but the first kernel's pay an L1 penalty, so noise alone seldom brings them in. With
    nothing to learn, a held-out correlation has a variance of about 2 / units.
    """
    spread = scores.norm(dim=1).clamp(min=1e-12)
    scores = scores / spread[:, None]
    fit = scores @ wanted / wanted.norm().clamp(min=1e-12)
    unexplained = (1 - fit.max().clamp(0, 1) ** 2).sqrt()
    fit[len(PENALTIES) :] -= SCEPTICISM * unexplained * (2 / units) ** 0.5
    root = torch.linalg.cholesky(scores @ scores.T + SHRINKAGE * torch.eye(len(fit)))
    mixture = torch.from_numpy(nnls(root.T.numpy(), torch.linalg.solve(root, fit).numpy())[0])
    mixture[: len(PENALTIES) - 1] += FALLBACK / 2
    return mixture / spread
