"""The group analysis: cohort maps, the evidence for them, and the checks."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    analysis=["analyse"],
    features=["Features"],
    sums=["CohortSums", "sum_cohort"],
    units=["UnitReader"],
)
