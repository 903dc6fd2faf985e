"""What is learned, and the model folder that holds it. Tensors only."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    card=["Card", "read_card"],
    cohort=["Cohort"],
    guidance=["Guidance"],
    presets=["PRESETS", "Preset"],
    scores=["Accuracy"],
    store=["Model", "Predictor", "load_model", "save_model"],
    targets=["Classes", "Contrast", "Target", "make_target"],
)
