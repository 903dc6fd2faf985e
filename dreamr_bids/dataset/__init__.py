"""Finding runs, and the table of samples with their targets and covariates."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    events=["Event", "find_events", "read_events"],
    formats=["FORMATS"],
    labels=["Labels", "read_labels"],
    layout=["Dataset", "locate_dataset"],
    runs=["Query", "Run", "find_runs", "read_run"],
    samples=["Sample", "SampleTable", "read_samples"],
)
