"""The one training loop, over threads, GPUs and the ranks of torchrun."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    crops=["Crops"],
    distributed=["Ranks", "join_torchrun"],
    trainer=["Trainer"],
)
