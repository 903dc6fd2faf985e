"""How a classifier's counterfactuals are steered, as learned in training. No torch is loaded."""

from dataclasses import dataclass, field

CONNECTIVITY, LAG, SPECTRUM, VARIABILITY = KINDS = (
    "connectivity",
    "lag",
    "spectrum",
    "variability",
)
PAIRED = (CONNECTIVITY, LAG, VARIABILITY)  # each has a value for every pair of regions
ACTIVITY = "activity"  # the one kind of an epoch
WORDS = {
    CONNECTIVITY: "connectivity",
    LAG: "lagged coupling",
    SPECTRUM: "the regions' spectra",
    VARIABILITY: "the variability of connectivity",
}

FOCAL, COHORT, SMOOTH, SMOOTHEST = SMOOTHINGS = ("focal", "cohort", "smooth", "smoothest")

BUDGET = 0.18  # root-mean-square change, in standard deviations of the signal


@dataclass(frozen=True)
class Guidance:
    """Without `shares`, a walk follows the prior's first level alone, as it does for epochs."""

    margins: tuple[float, ...]  # for each direction, the log-odds at which a counterfactual stops
    shares: dict[str, float] = field(default_factory=dict)  # of the decision, by kind
    smoothing: dict[str, str] = field(default_factory=dict)  # by kind
    budget: float | None = None  # with one, a flipped scan also stops at a change of this size
    trials: int = 0  # of cross-validation that chose the smoothing

    def __post_init__(self) -> None:
        # A model folder states these, and may be damaged.
        known = set(self.shares) == set(self.smoothing) <= set(KINDS)
        if not (known and set(self.smoothing.values()) <= set(SMOOTHINGS)):
            raise ValueError("these are not the kinds of change, or their smoothing")

    def describe(self) -> str:
        kinds = sorted(self.shares, key=self.shares.__getitem__, reverse=True)
        return " and ".join(f"{WORDS[kind]} ({self.shares[kind]:.0%})" for kind in kinds)

    @property
    def leading(self) -> str | None:
        """The kind that carries most of the decision."""
        return max(self.shares, key=self.shares.__getitem__, default=None)
