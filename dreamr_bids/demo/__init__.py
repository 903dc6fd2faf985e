"""A simulated cohort with planted effects, and how well maps recover them."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    dataset=["atlas_path", "write_dataset"],
    planted=["PlantedCohort", "count_flags", "plant", "score"],
)
