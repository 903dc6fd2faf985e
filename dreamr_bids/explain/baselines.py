"""What a cohort's map is held against: the t-map, and Haufe's pattern.

`features` is (samples, features), and `second` is true for the samples of a contrast's second side.

References
----------
Haufe et al. (2014). On the interpretation of weight vectors of linear models in multivariate
neuroimaging. NeuroImage 87, 96-110.
"""

import torch
from torch import Tensor

HAUFE_PENALTIES = (0.1, 1.0, 3.0, 10.0)  # over the mean squared length of a sample's features


def t_map(features: Tensor, second: Tensor, covariates: Tensor) -> Tensor:
    """The t of the side in a linear model with (samples, columns) covariates and an intercept."""
    nuisance = torch.cat([torch.ones(len(second), 1), covariates], dim=1).double()
    axes, spread, _ = torch.linalg.svd(nuisance, full_matrices=False)
    axes = axes[:, spread > 1e-8 * spread[0]].float()
    side, rest = (each - axes @ (axes.T @ each) for each in (second.float(), features))
    if side.norm() < 1e-3:  # the covariates give the side away
        return torch.full_like(rest[0], torch.nan)
    r = side @ rest / (side.norm() * rest.norm(dim=0))
    return r * ((len(second) - axes.shape[1] - 1) / (1 - r**2)).sqrt()


def haufe_patterns(features: Tensor, second: Tensor) -> Tensor:
    """For each penalty, every feature's covariance with the score of a ridge regression."""
    centred, side = features - features.mean(0), second.float() - second.float().mean()
    variance, axes = torch.linalg.eigh(centred @ centred.T)
    kept = variance / (variance + torch.tensor(HAUFE_PENALTIES)[:, None] * variance.mean())
    return (kept * (side @ axes)) @ axes.T @ centred / len(side)
