"""A run's regional time series, exactly as the models see them."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dreamr_bids.dataset.renderings import AROMA
from dreamr_bids.dataset.runs import Run
from dreamr_bids.errors import InputError
from dreamr_bids.signals import denoise as denoising
from dreamr_bids.signals.confounds import FD, Confounds, mean_displacement, read_confounds
from dreamr_bids.signals.headers import check_run
from dreamr_bids.signals.images import load_image
from dreamr_bids.signals.parcellate import parcellate
from dreamr_bids.signals.regions import Atlas
from dreamr_bids.signals.strategies import STRATEGIES
from dreamr_bids.signals.tabular import read_numbers, read_series

LEAST_COVERAGE = 0.5


@dataclass(frozen=True, eq=False)
class Series:
    values: np.ndarray  # float32 (frames, regions), z-scored; a missing region is all 0
    coverage: np.ndarray  # (regions,), the share of each region that holds signal
    missing: np.ndarray  # bool (regions,)
    start_time: float  # seconds from the events' zero to the first row of `values`
    dropped: int  # acquired frames before that row
    censored: tuple[int, ...]  # rows of `values` that are interpolated
    mean_fd: float | None  # millimetres
    notes: tuple[str, ...]


def extract_series(
    run: Run, atlas: Atlas, *, denoise: str = "simple", dummy_scans: int | None = None
) -> Series:
    """Parcellate, then denoise: both are linear, and this order needs no image in memory.

    Time series that another program made are not denoised again.
    """
    _check_options(run, denoise, dummy_scans)
    check_run(run)
    notes: list[str] = []
    if run.kind == "series":
        signals, confounds, discarded = _from_table(run, atlas, dummy_scans or 0, notes)
        coverage = signals.any(axis=0).astype(float)
    else:
        image, discarded = parcellate(run, atlas), 0
        signals, coverage = image.means, image.coverage
        confounds = read_confounds(run.confounds, len(signals), denoise, dummy_scans)
        if image.header_tr is not None and not np.isclose(image.header_tr, run.tr, rtol=1e-3):
            notes.append(
                f"The header's TR is {image.header_tr:g} s; the sidecar's {run.tr:g} s is used."
            )

    values = denoising.denoise(signals, confounds.regressors, confounds.usable)
    missing = (coverage < LEAST_COVERAGE) | ~values.any(axis=0)
    if missing.all():
        raise InputError(
            f"No region of the atlas {atlas.label} has signal in {run.files[0].name}; "
            "check that the run is not empty and that the atlas is in its space."
        )
    values[:, missing] = 0
    if missing.any():
        names = ", ".join(np.asarray(atlas.names)[missing])
        notes.append(f"Without enough signal, so set to 0: {names}.")

    first = int(confounds.usable.argmax())
    censored = np.flatnonzero(~confounds.usable[first : first + len(values)])
    trimmed = len(signals) - first - len(values)
    if first or trimmed or len(censored):
        notes.append(
            f"Of {len(signals)} frames, {first} were dropped at the start and {trimmed} at the "
            f"end, and {len(censored)} were interpolated."
        )
    return Series(
        values=values.astype(np.float32),
        coverage=coverage,
        missing=missing,
        start_time=run.start_time + (discarded + first) * run.tr,
        dropped=discarded + first,
        censored=tuple(censored.tolist()),
        mean_fd=confounds.mean_fd,
        notes=tuple(notes),
    )


def discarded_upstream(run: Run, frames: int) -> int | None:
    """How many frames another program dropped before the `frames` that it kept, if known."""
    if run.discarded is None and run.raw_bold:
        with suppress(InputError):
            return max(load_image(run.raw_bold).shape[-1] - frames, 0)
    return run.discarded


def _check_options(run: Run, denoise: str, dummy_scans: int | None) -> None:
    if denoise not in STRATEGIES:
        raise InputError(f"--denoise {denoise} is not known; choose from {', '.join(STRATEGIES)}.")
    if dummy_scans is not None and dummy_scans < 0:
        raise InputError(f"--dummy-scans is {dummy_scans}; give a count from 0.")
    if denoise == "ica_aroma" and run.kind != "series" and AROMA not in run.files[0].name:
        raise InputError(
            f"--denoise ica_aroma needs the desc-{AROMA} image, not {run.files[0].name}; "
            "pass that image, or choose another strategy."
        )


def _from_table(
    run: Run, atlas: Atlas, dummy_scans: int, notes: list[str]
) -> tuple[np.ndarray, Confounds, int]:
    """Signals on their original time axis, and how many frames were discarded before them."""
    [path] = run.files
    signals = read_series(path, atlas.names)
    if run.outliers:
        good = read_numbers(run.outliers).get(FD, default=np.zeros(len(signals))) == 0
        good = np.asarray(good)
        if len(signals) not in (len(good), good.sum()):
            raise InputError(
                f"{path.name} has {len(signals)} rows, but {run.outliers.name} lists {len(good)} "
                f"frames, {good.sum()} of them kept; use the files of one XCP-D run."
            )
        # XCP-D cuts its outliers out in some modes and interpolates them in others.
        kept, signals = signals, np.full((len(good), signals.shape[1]), np.nan)
        signals[good] = kept[good] if len(kept) == len(good) else kept

    finite = np.isfinite(signals)
    frames, regions = finite.any(axis=1), finite.any(axis=0)
    if len(holes := np.argwhere(~finite & frames[:, None] & regions)):
        raise InputError(
            f"{path.name} has no number for {atlas.names[holes[0, 1]]} in frame "
            f"{holes[0, 0] + 1}, so it is damaged or cut short; replace it."
        )
    mean_fd = mean_displacement(read_numbers(run.confounds)) if run.confounds else run.mean_fd
    usable = frames & (np.arange(len(frames)) >= dummy_scans)
    confounds = Confounds(np.empty((len(frames), 0)), usable, mean_fd)

    discarded = discarded_upstream(run, len(frames))
    if discarded and run.discarded is None:
        notes.append(f"The raw image has {discarded} more frames, taken to be dummy scans.")
    if discarded is None and run.outliers:
        notes.append("Without the raw image, events are timed as if XCP-D dropped no dummy scan.")
    return np.where(finite, signals, 0), confounds, discarded or 0
