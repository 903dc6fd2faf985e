"""The window transformer, which the classifier and the denoisers share."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    dense=["Dense"],
    transformer=["WindowTransformer"],
)
