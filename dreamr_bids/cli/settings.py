"""The command line as one frozen value."""

from dataclasses import dataclass
from pathlib import Path

from dreamr_bids.bayes.options import GlmOptions

# The other levels share their options, so that one list serves a whole chain of jobs.
GLM_ONLY = (
    *("contrast", "spatial_prior", "effect_threshold", "ar_order", "compare"),
    *("condition_column", "surface_mesh"),
)
NOT_FOR_GLM = (
    *("participants_file", "atlas", "predict", "classes", "epoch_window", "group_by", "folds"),
    *("classifier", "preset", "model", "method", "target_class", "device", "batch_size"),
)


@dataclass(frozen=True)
class Settings:
    """An option that a model remembers is None when it was not given."""

    bids_dir: Path
    output_dir: Path
    analysis_level: str
    derivatives: Path | None = None
    participants_file: Path | None = None
    participant_label: tuple[str, ...] = ()
    session_id: tuple[str, ...] = ()
    task_id: tuple[str, ...] = ()
    bids_filter_file: Path | None = None
    space: str | None = None
    atlas: str | None = None
    denoise: str | None = None
    dummy_scans: int | None = None
    predict: str | None = None
    classes: tuple[str, ...] = ()
    epoch_window: tuple[float, float] | None = None
    group_by: str | None = None
    folds: int | None = None
    classifier: str | None = None
    preset: str | None = None
    model: Path | None = None
    method: tuple[str, ...] = ()
    target_class: tuple[str, ...] = ()
    contrast: tuple[str, ...] = ()
    spatial_prior: str = GlmOptions.prior
    effect_threshold: float = GlmOptions.threshold
    ar_order: int = GlmOptions.order
    compare: tuple[str, ...] = ()
    condition_column: str = GlmOptions.column
    surface_mesh: tuple[Path, ...] = ()
    random_seed: int | None = None
    device: str = "auto"
    batch_size: int | None = None
    nprocs: int | None = None
    omp_nthreads: int | None = None
    mem_mb: int | None = None
    use_plugin: Path | None = None
    work_dir: Path | None = None
    dry_run: bool = False
    verbose: int = 0
    rank: int = 0  # these two come from torchrun
    ranks: int = 1

    @property
    def unused(self) -> list[str]:
        """The options that were given and mean nothing at this level."""
        names = NOT_FOR_GLM if self.analysis_level == "glm" else GLM_ONLY
        return [flag(name) for name in names if getattr(self, name) != getattr(Settings, name)]

    @property
    def own_model(self) -> Path:
        return self.output_dir / "model"

    @property
    def model_folder(self) -> Path:
        return self.model or self.own_model

    @property
    def state_dir(self) -> Path:
        """Shared by every job that writes to this output folder."""
        return self.output_dir / ".work"


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
