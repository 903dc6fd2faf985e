"""A plain function for each step. Each reads the files that the one before it wrote."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    explain=["explain_series"],
    extract=["extract_runs", "find_series"],
    glm=["fit_runs", "report_fits"],
    recovery=["score_outputs"],
    report=["report_participants"],
    summarise=["summarise_cohort"],
    train=["train_model"],
)
