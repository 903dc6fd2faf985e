"""A run's series on a model's time scale, its epochs, and their changes back on the run."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.fft import dct, idct

from dreamr_bids.dataset.events import Event, typical_durations
from dreamr_bids.errors import InputError

TR_TOLERANCE = 0.02  # relative; closer repetition times count as the same
# The haemodynamic response is under way this long after an event starts, and until this long
# after it ends, in seconds.
RISE, FALL = 2.0, 6.0


def default_window(events: Iterable[Event], tr: float) -> tuple[float, float]:
    """The span of the response to the shortest class's usual event.

    Every class gets the same window, so an epoch's length says nothing about its class.
    """
    durations = typical_durations(events)
    return RISE, max(min(durations.values()) + FALL, RISE + 2 * tr)


def epoch_frames(window: tuple[float, float], tr: float) -> int:
    start, end = window
    frames = math.floor((end - start) / tr + 0.5)
    if frames < 2:
        raise InputError(
            f"--epoch-window {start:g} {end:g} holds fewer than two frames at a TR of {tr:g} s; "
            "give a start and a later end, in seconds after the onset."
        )
    return frames


class Resampled:
    """A run's z-scored series on the model's time scale, which is its own unless its TR is shorter.

    A faster run keeps the cosines that the model's TR can hold. A change made of those cosines
    then maps back to the run's own frames exactly.
    """

    def __init__(self, values: np.ndarray, tr: float, start_time: float, model_tr: float) -> None:
        self.own_frames = len(values)
        self.values, self.tr, self.start_time, self._spread = values, tr, start_time, np.ones(1)
        if not math.isclose(tr, model_tr, rel_tol=TR_TOLERANCE):
            slower = _resample(values, max(2, round(len(values) * tr / model_tr)))
            self._spread = slower.std(0)
            self.values = (slower / np.where(self._spread > 0, self._spread, 1)).astype(np.float32)
            self.tr = tr * len(values) / len(slower)
            self.start_time += (self.tr - tr) / 2

    def epoch(self, onset: float, window: tuple[float, float], frames: int) -> slice | None:
        """The frames centred on an event's window, if that lies inside the run."""
        centre = (onset + sum(window) / 2 - self.start_time) / self.tr
        first = math.floor(centre - (frames - 1) / 2 + 0.5)
        return slice(first, first + frames) if 0 <= first <= len(self.values) - frames else None

    def like(self, values: np.ndarray) -> np.ndarray:
        """Other series of the run's own frames, on this time scale. They are not z-scored again."""
        return values if len(values) == len(self.values) else _resample(values, len(self.values))

    def change_of_run(self, spans: Sequence[slice], changes: Sequence[np.ndarray]) -> np.ndarray:
        """Changes to these spans of frames, on the run's own frames. Overlaps are averaged."""
        total, holders = np.zeros_like(self.values), np.zeros((len(self.values), 1), np.float32)
        for span, change in zip(spans, changes, strict=True):
            total[span] += change
            holders[span] += 1
        total /= np.maximum(holders, 1)
        if len(total) == self.own_frames:
            return total
        return _resample(total * self._spread, self.own_frames).astype(np.float32)


def _resample(values: np.ndarray, frames: int) -> np.ndarray:
    return idct(dct(values, axis=0, norm="forward"), n=frames, axis=0, norm="forward")
