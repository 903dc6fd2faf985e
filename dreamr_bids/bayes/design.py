"""Design matrices from events, through nilearn."""

from collections.abc import Mapping, Sequence

import numpy as np
from nilearn.glm.first_level import compute_regressor, make_first_level_design_matrix

from dreamr_bids.bayes.options import CUTOFF
from dreamr_bids.dataset.events import Event

HRF = "spm"


def task_regressors(
    events: Sequence[Event], durations: Mapping[str, float], frames: int, tr: float, start: float
) -> np.ndarray:
    """(frames, conditions), for a first frame at `start` seconds on the events' clock.

    A lone event of the typical duration peaks at 1, so a coefficient is that event's peak
    response. Unscaled, a brief event's coefficient would be many times its signal change.
    """
    design = np.zeros((frames, len(durations)))
    for column, (name, typical) in zip(design.T, durations.items(), strict=True):
        own = [(event.onset - start, event.duration, 1) for event in events if event.label == name]
        if own:
            column[:] = _response(own, tr * np.arange(frames), 50)
            # The same time step as above, since it sets the size of an event of no duration.
            column /= _response([(0, typical, 1)], np.arange(0, 32, tr / 10), 5).max()
    return design


def drift_regressors(usable: np.ndarray, tr: float) -> np.ndarray:
    """The constant and the high-pass cosines, from the first usable frame as fMRIPrep's are."""
    first = int(usable.argmax())
    times = tr * np.arange(len(usable) - first)
    drifts = make_first_level_design_matrix(times, high_pass=1 / CUTOFF).to_numpy()
    return np.pad(drifts, ((first, 0), (0, 0)))


def _response(events: Sequence[tuple[float, ...]], times: np.ndarray, steps: int) -> np.ndarray:
    return compute_regressor(np.transpose(events), HRF, times, oversampling=steps)[0][:, 0]
