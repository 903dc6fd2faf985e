"""The default method: a paired walk through the prior, guided along the prior's covariance."""

import torch
from torch import Tensor

from dreamr_bids.explain.problem import Method, Problem, gradient, nested_walk, unit
from dreamr_bids.models.diffusion.schedule import START, STRIDE, add_noise, levels, step
from dreamr_bids.models.features import present

GUIDED_STEPS = START // STRIDE
COLOURING = 0.75
LEAST_GAIN = 0.02  # the cosine with the gradient below which a kind cannot do its share


def push(problem: Problem, at: Tensor) -> Tensor:
    """The way to go from `at`, with a root mean square of one.

    A classifier's gradient G is largest where scans hardly vary, and a covariance turns it into the
    pattern of real scans with a higher margin. For a scan that is the covariance between people,
    and each kind of trait raises the margin by its share of the decision.

    An epoch has no traits, and moves along S^c G for the covariance S over time. So does a scan
    without `Guidance.shares`: its own covariance then brings a whole S to one side of the change
    in connectivity, so the power is 2c - 1.
    """
    prior, guidance = problem.prior, problem.guidance
    slope = unit(gradient(lambda x: problem.margin(problem.admissible(x)), at))
    if prior.people is None or not guidance.shares:
        power = prior.gaussian.power(at.shape[1])
        return unit(
            prior.gaussian.filter(
                slope, power ** (COLOURING if prior.epochs else 2 * COLOURING - 1)
            )
        )
    total = torch.zeros_like(at)
    for kind, share in guidance.shares.items():
        change = unit(
            prior.people.change(kind, guidance.smoothing[kind], problem.admissible(at), slope)
        )
        change = change * present(problem.scans)
        gain = (change * slope).mean((1, 2), keepdim=True)
        total += share * change * gain.sign() / gain.abs().clamp(min=LEAST_GAIN)
    return unit(total)


def generate(problem: Problem, scale: Tensor) -> Tensor:
    """Return x_0 plus the guided walk's end minus the unguided walk's, on the same noise.

    Each step moves the clean end by `scale / 4` (root mean square) along `push`.
    """
    denoiser, gaussian = problem.prior.distilled, problem.prior.gaussian
    power = gaussian.power(problem.scans.shape[1])

    def direction(at: Tensor, to: int) -> Tensor:
        # The rest of the walk shrinks a coefficient by the ratio of its clean and noisy deviations.
        signal_level, noise_level = levels(to)
        undo = (signal_level**2 + noise_level**2 / power.clamp(min=1e-5)).sqrt()
        return gaussian.filter(push(problem, at), undo) / GUIDED_STEPS

    def first_step() -> Tensor:
        noisy = add_noise(problem.scans, problem.noise, START)
        return step(noisy, denoiser(noisy, START), START, second)

    # Until the first push the two walks are one, and the classifier sees x_0 itself.
    second = START - STRIDE
    unguided = problem.once("first step", first_step)
    offset = problem.once("offset", lambda: problem.scans - denoiser.roll_out(unguided, second))
    guided = unguided + scale * problem.once("first push", lambda: direction(problem.scans, second))

    def guide(clean: Tensor, time: int, to: int) -> Tensor:
        return scale * direction(clean + offset, to)

    return nested_walk(denoiser, guided, second, STRIDE, guide) + offset


METHOD = Method(generate, first_scale=0.12)
