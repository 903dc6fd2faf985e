"""The cosine noise schedule and the deterministic step between two of its times."""

import math

import torch
from torch import Tensor

STEPS = 1024
FRACTIONS = 4
PHASES = 7
STRIDE = 2**PHASES
START = 512  # where explanations begin

Time = int | Tensor  # one time, or one for each scan shaped (batch, 1, 1)


def levels(time: Time) -> tuple[Tensor, Tensor]:
    """Return the signal and noise levels (a_t, s_t), with a_t^2 + s_t^2 = 1."""
    angle = torch.as_tensor(time) * (math.pi / 2 / STEPS)
    return angle.cos(), angle.sin()


def add_noise(clean: Tensor, noise: Tensor, time: Time) -> Tensor:
    """x_t = a_t x_0 + s_t e."""
    signal_level, noise_level = levels(time)
    return signal_level * clean + noise_level * noise


def step_weights(time: Time, to: Time) -> tuple[Tensor, Tensor]:
    """Return the weights of x_t and of the estimate in a step: s_u / s_t and a_u - a_t s_u / s_t.

    The second is written as sin(t - u) / s_t, which keeps its precision in a short step.
    """
    noise_level = levels(time)[1]
    return levels(to)[1] / noise_level, levels(time - to)[1] / noise_level


def step(noisy: Tensor, estimate: Tensor, time: Time, to: Time) -> Tensor:
    """x_u = a_u x^ + s_u (x_t - a_t x^) / s_t."""
    kept, taken = step_weights(time, to)
    return kept * noisy + taken * estimate


def merged_estimate(first: Tensor, second: Tensor, time: Time, stride: int) -> Tensor:
    """The estimate that reaches, in one step, where two steps of `stride` with these two end."""
    middle, end = time - stride, time - 2 * stride
    weight = step_weights(middle, end)[1] / step_weights(time, end)[1]
    return torch.lerp(first, second, weight)
