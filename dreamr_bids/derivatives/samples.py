"""A stored series, cut into the samples that a model sees."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from dreamr_bids.dataset.events import Event
from dreamr_bids.dataset.samples import Sample, SampleTable
from dreamr_bids.derivatives.series import StoredSeries
from dreamr_bids.errors import InputError
from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.kinds import window_for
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


def load_cohort(
    runs: Iterable[SampledRun], target: Target, epochs: bool, tr: float, scratch: Path
) -> tuple[Cohort, dict[str, str]]:
    """The cohort, and the digest of each run's series.

    Its series are mapped from a nameless file, so they need not fit in memory.
    """
    digests, samples, spans, rows = {}, [], [], 0
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        for each in runs:
            digests[each.series.run] = each.series.sidecar.digest
            file.write(each.resampled.values.tobytes())
            samples += each.samples
            spans += [slice(rows + span.start, rows + span.stop) for span in each.spans]
            rows += len(each.resampled.values)
        if not spans:
            raise InputError(
                "No event's epoch lies inside its run; give onsets and --epoch-window in seconds."
            )
        file.flush()
        frames = torch.from_numpy(np.memmap(file, np.float32, "r+").reshape(rows, -1))
    series = [frames[span] for span in spans]
    return Cohort(series, samples, target, epochs, window_for(tr)), digests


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
