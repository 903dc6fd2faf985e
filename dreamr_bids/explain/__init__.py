"""Counterfactuals: the methods, the search for their size, and their metrics. Tensors only."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    explainer=["Explainer", "Explanation", "find_method"],
    guidance=["learn_guidance"],
    metrics=["Summary", "agreement", "distances", "plausibility", "stability"],
    problem=["Method", "Problem"],
    validation=["Validation"],
)
