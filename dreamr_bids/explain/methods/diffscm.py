"""DiffSCM: deterministic inversion of the scan, then guided decoding.

References
----------
Sanchez, Kascenas, Liu, O'Neil and Tsaftaris (2022). What is healthy? Generative counterfactual
diffusion for lesion localization. DGM4MICCAI.
"""

from torch import Tensor

from dreamr_bids.explain.problem import Method, Problem, gradient
from dreamr_bids.models.diffusion.schedule import levels, step


def generate(problem: Problem, scale: Tensor, start: int = 512, steps: int = 16) -> Tensor:
    """Guide the estimate by s (s_t^2 / a_t) G. The classifier knows clean scans only, so G is
    taken at the estimate and not at the noisy sample.
    """
    denoiser, stride = problem.prior.unfractioned, start // steps

    def invert() -> Tensor:
        noisy = levels(stride)[0] * problem.scans  # a clean scan's noise estimate is zero
        for time in range(stride, start, stride):
            noisy = step(noisy, denoiser(noisy, time), time, time + stride)
        return noisy

    noisy = problem.once("inverted", invert)
    for time in range(start, 0, -stride):
        signal_level, noise_level = levels(time)
        estimate = denoiser(noisy, time)
        push = noise_level**2 / signal_level * gradient(problem.log_probability, estimate)
        noisy = step(noisy, estimate + scale * push, time, time - stride)
    return noisy


METHOD = Method(generate, first_scale=1000, largest_scale=2e6)
