"""Figures. They are returned, and nothing here writes a file."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    explanation=["explanation_figure"],
    glm=["design_figure", "maps_figure"],
    group=["brain_figure", "connectome_figure", "curves_figure", "matrix_figure"],
)
