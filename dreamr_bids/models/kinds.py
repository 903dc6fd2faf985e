"""The kinds of difference that scans can show, each as a differentiable measure.

Scans are shaped (..., time, regions), and every measure is zero for a missing region.
"""

import torch
from torch import Tensor

from dreamr_bids.models.features import connectivity, standardise
from dreamr_bids.models.guidance import ACTIVITY, CONNECTIVITY, LAG, SPECTRUM, VARIABILITY

BANDS = 6  # an octave each, up to the Nyquist frequency
SHORTEST_WINDOW, WINDOW_SECONDS = 12, 30.0
WINDOW_ENTRIES = 2**24  # of the windows' matrices that are held at once


def window_for(tr: float) -> int:
    """The frames of a window over which connectivity is taken to be steady."""
    return max(SHORTEST_WINDOW, round(WINDOW_SECONDS / tr))


def band_centres(tr: float) -> list[float]:
    """In Hz."""
    return [2 ** (band - BANDS - 0.5) / tr for band in range(BANDS)]


def lagged_coupling(scans: Tensor) -> Tensor:
    """Half of corr(i now, j next) - corr(j now, i next): positive where row i leads column j."""
    scores = standardise(scans)
    forward = scores[..., :-1, :].mT @ scores[..., 1:, :] / scans.shape[-2]
    return (forward - forward.mT) / 2


def band_power(scans: Tensor) -> Tensor:
    """The share of each region's variance in each band, shaped (..., BANDS, regions).

    Neighbouring bands overlap as triangles, so that a share hardly depends on a scan's length.
    """
    scores, frames = standardise(scans), scans.shape[-2]
    mirrored = torch.fft.rfft(torch.cat([scores, scores.flip(-2)], dim=-2), dim=-2)
    power = torch.view_as_real(mirrored[..., 1:frames, :]).square().sum(-1) / (2 * frames**2)
    cycles = torch.arange(1, frames, device=scans.device) / (2 * frames)
    octave = (cycles.log2() + BANDS + 0.5).clamp(0, BANDS - 1)
    bands = torch.arange(BANDS, device=scans.device)[:, None]
    return (1 - (octave - bands).abs()).clamp(min=0).to(power) @ power


def variability(scans: Tensor, window: int) -> Tensor:
    """Each correlation's standard deviation over windows that overlap by half."""
    window = min(window, max(2, scans.shape[-2] // 2))
    windows = standardise(scans.unfold(-2, window, window // 2).mT)
    count, flat = windows.shape[-3], windows.flatten(-3, -2)
    at_once = max(1, WINDOW_ENTRIES // scans[..., 0, :].numel() // scans.shape[-1])
    squares = sum((part.mT @ part).square().sum(-3) for part in windows.split(at_once, dim=-3))
    variance = (squares / count - (flat.mT @ flat / count).square()) / window**2
    return (variance.clamp(min=0) + 1e-6).sqrt() - 1e-3  # a root has no slope at zero


def measure(kind: str, samples: Tensor, window: int = SHORTEST_WINDOW) -> Tensor:
    """A matrix whose columns are the regions. Its rows are regions, bands, or an epoch's mean."""
    return {
        CONNECTIVITY: connectivity,
        LAG: lagged_coupling,
        SPECTRUM: band_power,
        VARIABILITY: lambda scans: variability(scans, window),
        ACTIVITY: lambda epochs: epochs.mean(-2, keepdim=True),
    }[kind](samples)
