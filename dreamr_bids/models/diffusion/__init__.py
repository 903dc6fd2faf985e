"""The diffusion prior over scans. It never sees a label."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    autoencoder=["Autoencoder"],
    denoiser=["Denoiser"],
    distillation=["distil", "train_denoisers"],
    gaussian=["GaussianProcess"],
    people=["People"],
    prior=["Prior", "train_prior"],
)
