"""From images to regional time series and epochs, and from regional values back."""

from dreamr_bids.lazy import public_names

__all__, __getattr__ = public_names(
    __name__,
    atlas=["atlas_for_space", "load_atlas"],
    epochs=["Resampled"],
    extract=["Series", "extract_series"],
    regions=["Atlas", "paint", "parcellate", "read_atlas", "region_centres"],
    strategies=["STRATEGIES"],
    voxelwise=["read_voxelwise"],
)
