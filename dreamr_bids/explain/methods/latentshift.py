"""LatentShift: move an autoencoder's code along the classifier's gradient.

References
----------
Cohen et al. (2021). Gifsplanation via latent shift. arXiv:2102.09475.
"""

from torch import Tensor

from dreamr_bids.explain.problem import Method, Problem, gradient, unit


def generate(problem: Problem, scale: Tensor, steps: int = 4) -> Tensor:
    """Add back what the code cannot hold, so that reconstruction error is not part of the map."""
    autoencoder = problem.prior.autoencoder
    code = autoencoder.encode(problem.scans)
    lost = problem.scans - autoencoder.decode(code)
    for _ in range(steps):
        slope = gradient(lambda moved: problem.margin(autoencoder.decode(moved) + lost), code)
        code = code + scale / steps * unit(slope)
    return autoencoder.decode(code) + lost


METHOD = Method(generate)
