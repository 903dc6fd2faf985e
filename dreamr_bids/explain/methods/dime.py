"""DiME: many undistilled steps, guidance from a full roll-out, and an L1 pull to the original.

References
----------
Jeanneret, Simon and Jurie (2022). Diffusion models for counterfactual explanations. ACCV.
"""

import torch
from torch import Tensor

from dreamr_bids.explain.problem import Method, Problem, gradient, nested_walk
from dreamr_bids.models.diffusion.schedule import add_noise, levels

STRIDE = 8


def generate(problem: Problem, scale: Tensor, start: int = 64, pull: float = 1.5) -> Tensor:
    """Move each step by its noise variance times the gradient of the loss at the roll-out's end."""

    def guide(clean: Tensor, time: int, to: int) -> Tensor:
        variance = levels(time)[1] ** 2 - levels(to)[1] ** 2
        towards_class = scale * gradient(problem.log_probability, clean)
        towards_original = pull / levels(start)[1] * torch.sign(problem.scans - clean)
        return variance / levels(time)[0] * (towards_class + towards_original)

    noisy = add_noise(problem.scans, problem.noise, start)
    return nested_walk(problem.prior.unfractioned, noisy, start, STRIDE, guide)


METHOD = Method(generate, first_scale=1000, largest_scale=2e6)
