"""Pages that open offline and the methods paragraph, built from stored results."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    citation=["cite_explanations", "cite_glm"],
    glm=["report_glm"],
    group=["report_group"],
    participant=["report_participant"],
)
