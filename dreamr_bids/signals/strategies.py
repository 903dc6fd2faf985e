"""The choices of --denoise: which of fMRIPrep's confounds each one regresses out.

They are those of nilearn's strategies of the same names, and tests hold them to that. Its public
functions cannot be called instead: they take an image, and guess the table from the image's name.
The parser imports this module, so it imports nothing heavy.
"""

from dataclasses import dataclass

MOTION = tuple(f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz")
TISSUES = ("csf", "white_matter")


@dataclass(frozen=True)
class Strategy:
    """Each also takes the table's high-pass cosines."""

    columns: tuple[str, ...]
    compcor: bool = False  # the anatomical components of the combined mask
    scrub: bool = False


def expanded(names: tuple[str, ...]) -> tuple[str, ...]:
    """With their derivatives, and the squares of both."""
    endings = ("", "_derivative1", "_power2", "_derivative1_power2")
    return tuple(name + ending for name in names for ending in endings)


STRATEGIES = {
    "simple": Strategy(expanded(MOTION) + TISSUES),
    "scrubbing": Strategy(expanded(MOTION + TISSUES), scrub=True),
    "compcor": Strategy(expanded(MOTION), compcor=True),
    "ica_aroma": Strategy(TISSUES),
    "none": None,
}
