"""DVCE: normalised guidance through the one-step estimate, and a normalised distance term.

References
----------
Augustin, Boreiko, Croce and Hein (2022). Diffusion visual counterfactual explanations. NeurIPS 35.
"""

import torch
from torch import Tensor

from dreamr_bids.explain.problem import Method, Problem, unit
from dreamr_bids.models.diffusion.schedule import add_noise, levels, step

STRIDE = 8


def generate(problem: Problem, scale: Tensor, start: int = 64, pull: float = 1.5) -> Tensor:
    """Spread a change of size `scale`, and one of `pull` times the noise, over the steps."""
    noisy = add_noise(problem.scans, problem.noise, start)
    for time in range(start, 0, -STRIDE):
        with torch.enable_grad():
            estimate = problem.prior.unfractioned(noisy.requires_grad_(), time)
            margin, distance = problem.margin(estimate), (estimate - problem.scans).abs()
            (towards_class,) = torch.autograd.grad(margin.sum(), noisy, retain_graph=True)
            (away,) = torch.autograd.grad(distance.sum(), noisy)
        push = scale * unit(towards_class) - pull * levels(start)[1] * unit(away)
        noisy = (step(noisy, estimate, time, time - STRIDE) + push * STRIDE / start).detach()
    return noisy


METHOD = Method(generate)
