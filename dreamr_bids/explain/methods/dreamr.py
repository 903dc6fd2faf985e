"""The default method: a paired walk through the prior, guided along the prior's covariance."""

from torch import Tensor

from dreamr_bids.explain.problem import Method, Problem, gradient, nested_walk, size
from dreamr_bids.models.diffusion.schedule import START, STRIDE, add_noise, levels, step

GUIDED_STEPS = START // STRIDE


def generate(problem: Problem, scale: Tensor, colouring: float = 0.75) -> Tensor:
    """Return x_0 plus the guided walk's end minus the unguided walk's, on the same noise.

    Each step moves the clean end by `scale / 4` (root mean square) along S^c G, for the prior's
    covariance S and the gradient G of the margin. A classifier's gradient is largest where scans
    hardly vary; the covariance turns it into the pattern of real scans with a higher margin. With
    all of it, a few global components take up most of the change.

    For an epoch, c is `colouring`. A change in connectivity is a product of the change with the
    scan, which brings the whole covariance to one side, so for a scan (1 + c) / 2 is `colouring`.
    """
    denoiser, gaussian = problem.prior.distilled, problem.prior.gaussian
    power = gaussian.power(problem.scans.shape[1])
    colour = power ** (colouring if problem.prior.epochs else 2 * colouring - 1)

    def direction(at: Tensor, to: int) -> Tensor:
        push = gaussian.filter(
            gradient(lambda x: problem.margin(problem.admissible(x)), at), colour
        )
        # The rest of the walk shrinks a coefficient by the ratio of its clean and noisy deviations.
        signal_level, noise_level = levels(to)
        undo = (signal_level**2 + noise_level**2 / power.clamp(min=1e-5)).sqrt()
        return gaussian.filter(push, undo) / size(push) / GUIDED_STEPS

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


METHOD = Method(generate)
