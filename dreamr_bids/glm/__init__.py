"""The first-level analysis: from runs and events to designs, a fit and its results."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    firstlevel=["FirstLevel", "fit_model"],
    options=["GlmOptions"],
    plan=["GlmModel", "plan_models"],
    results=["glm_outputs"],
)
