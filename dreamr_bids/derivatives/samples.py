"""A stored series, cut into the samples that a model sees."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from dreamr_bids.dataset.events import Event
from dreamr_bids.dataset.samples import Sample, SampleTable
from dreamr_bids.derivatives.series import StoredSeries
from dreamr_bids.models.targets import Target
from dreamr_bids.signals.epochs import Resampled, default_window, epoch_frames

Window = tuple[float, float]  # an epoch, in seconds after its event's onset


@dataclass(frozen=True, eq=False)
class SampledRun:
    series: StoredSeries
    resampled: Resampled
    samples: list[Sample]
    spans: list[slice]  # the frames of `resampled` that each sample has

    @property
    def cuts(self) -> list[np.ndarray]:
        """Each sample's (time, regions) values."""
        return [self.resampled.values[span] for span in self.spans]


def sample_run(
    series: StoredSeries, table: SampleTable, tr: float, window: Window | None
) -> SampledRun:
    """The run on the time scale `tr`: whole, or as the epochs that lie inside it."""
    timing, rows = series.sidecar, table.of_run(series.run)
    resampled = Resampled(series.values, timing.repetition_time, timing.start_time, tr)
    if window is None:
        unlabelled = replace(rows[0], target=None, onset=None, duration=None)
        whole = next((row for row in rows if row.onset is None), unlabelled)
        return SampledRun(series, resampled, [whole], [slice(0, len(resampled.values))])
    frames, samples, spans = epoch_frames(window, tr), [], []
    for row in rows:
        if row.onset is None or row.target is None:
            continue
        if span := resampled.epoch(row.onset, window, frames):
            samples.append(row)
            spans.append(span)
    return SampledRun(series, resampled, samples, spans)


def events_of(samples: Iterable[Sample], target: Target) -> list[Event]:
    """Those that have an onset, labelled by their side of the target, or else by nothing."""
    return [
        Event(s.onset, s.duration or 0.0, "" if s.target is None else target.side_of(s.target))
        for s in samples
        if s.onset is not None
    ]


def time_scale(
    trs: Iterable[float], table: SampleTable, target: Target, window: Window | None
) -> tuple[float, Window | None]:
    """A new model's TR, which is the longest, and its epoch window if events are predicted."""
    tr = max(trs)
    if not (events := events_of(table.labelled, target)):
        return tr, None
    window = window or default_window(events, tr)
    epoch_frames(window, tr)  # it refuses a window that is too short
    return tr, window
