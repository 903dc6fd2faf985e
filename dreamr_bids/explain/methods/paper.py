"""DreaMR as published: a new draw from the prior, guided by the classifier.

References
----------
Bedel and Çukur (2024). Explaining deep fMRI classifiers with diffusion-driven counterfactual
generation. ISMRM, abstract 0382.
"""

from torch import Tensor

from dreamr_bids.explain.problem import Method, Problem, gradient, nested_walk
from dreamr_bids.models.diffusion.schedule import START, STRIDE, add_noise, levels, step_weights


def generate(problem: Problem, scale: Tensor) -> Tensor:
    """Add gamma G to each step but the last: gamma = s (s_t^2 / a_t) (a_u - a_t s_u / s_t)."""

    def guide(clean: Tensor, time: int, to: int) -> Tensor | float:
        if to == 0:
            return 0.0
        signal_level, noise_level = levels(time)
        gamma = scale * noise_level**2 / signal_level * step_weights(time, to)[1]
        return gamma * gradient(problem.log_probability, clean)

    noisy = add_noise(problem.scans, problem.noise, START)
    return nested_walk(problem.prior.distilled, noisy, START, STRIDE, guide)


METHOD = Method(generate, first_scale=160, largest_scale=3e5)
