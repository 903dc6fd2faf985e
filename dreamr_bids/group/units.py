"""Reading the series and explanations of one independent unit: a participant, or a family."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dreamr_bids.dataset.events import typical_durations
from dreamr_bids.dataset.samples import Sample, SampleTable, Value, participant_of
from dreamr_bids.derivatives.catalogue import StoredExplanation, read_explanations
from dreamr_bids.derivatives.names import run_of
from dreamr_bids.derivatives.samples import SampledRun, events_of, sample_run
from dreamr_bids.derivatives.series import StoredSeries, read_series
from dreamr_bids.derivatives.sources import Sources
from dreamr_bids.errors import InputError
from dreamr_bids.explain.explainer import regional_change
from dreamr_bids.explain.metrics import Result
from dreamr_bids.group.features import Features
from dreamr_bids.group.moments import Mean, means
from dreamr_bids.group.nuisance import with_nuisances
from dreamr_bids.models.card import Card
from dreamr_bids.models.store import Predictor
from dreamr_bids.models.targets import Contrast

METRICS = (  # the fields of a `SampleResult` that metrics.tsv has
    *("true_class", "predicted_class", "flipped", "probability_before", "probability_after"),
    *("proximity", "sparsity", "proximity_fc", "sparsity_fc"),
    *("member_votes", "member_correlation", "own_share"),
)


@dataclass
class Rows:
    """What is listed for each sample, explanation or run, and not averaged."""

    samples: list[Sample] = field(default_factory=list)  # the labelled ones, with their covariates
    predicted: list[Value | None] = field(default_factory=list)  # for each of those
    metrics: list[dict[str, Any]] = field(default_factory=list)
    results: list[tuple[str, Result]] = field(default_factory=list)  # with each one's method
    left_out: list[tuple[str, str]] = field(default_factory=list)  # with the cause
    # The runs without an explanation, and the directions that their samples could be moved in.
    unexplained: list[tuple[str, set[str]]] = field(default_factory=list)

    def extend(self, other: "Rows") -> None:
        for name, rows in vars(self).items():
            rows += getattr(other, name)


@dataclass
class Unit:
    """The means of its samples. Sides and directions are the target's."""

    real: dict[str, Mean] = field(default_factory=means)  # by side
    responses: dict[str, Mean] = field(default_factory=means)  # GLM coefficients, by side
    changes: dict[tuple[str, str, str], Mean] = field(default_factory=means)  # by method, from, to
    sizes: dict[tuple[str, Contrast], Mean] = field(default_factory=means)  # regional RMS change
    rows: Rows = field(default_factory=Rows)


@dataclass(eq=False)
class UnitReader:
    card: Card
    table: SampleTable
    sources: Sources
    counterfactuals: Sequence[Path]
    wanted: Callable[[StoredExplanation], bool]
    predictor: Predictor | None  # for samples whose prediction no explanation records

    def __post_init__(self) -> None:
        self.target, self._runs = self.card.target, self.sources.by_name
        self.features = Features(
            self.sources.atlas_for(self.card),
            bool(self.card.epoch_window),
            self.card.repetition_time,
        )
        self._contrasts = {frozenset((c.first, c.second)): c for c in self.target.contrasts}
        self._durations = typical_durations(events_of(self.table.rows, self.target))
        self._of_run: dict[str, list[Path]] = defaultdict(list)
        for path in self.counterfactuals:
            self._of_run[run_of(path)].append(path)

    def read(self, timeseries: Sequence[Path]) -> Unit:
        unit = Unit()
        for path in timeseries:
            try:
                self._read_run(unit, read_series(path))
            except InputError as error:
                unit.rows.left_out.append((run_of(path), str(error)))
        return unit

    def _read_run(self, unit: Unit, series: StoredSeries) -> None:
        card, features, rows = self.card, self.features, unit.rows
        sampled = sample_run(series, self.table, card.repetition_time, card.epoch_window)
        stored = read_explanations(self._of_run.get(series.run, ()), card)
        current = [each for each in stored if each.explains(sampled)]
        # Everything is read before anything is added, so a damaged run leaves no trace.
        changes = {
            each: each.changes(*series.values.shape) for each in current if self.wanted(each)
        }
        samples = with_nuisances(sampled, self._runs.get(series.run))
        predicted = self._predictions(sampled, current)

        missing = np.asarray(~series.values.any(0))
        real = [features.of(cut, missing) for cut in sampled.cuts]
        for sample, vector, prediction in zip(samples, real, predicted, strict=True):
            if sample.target is not None:
                unit.real[self.target.side_of(sample.target)].add(vector)
                rows.samples.append(sample)
                rows.predicted.append(prediction)
        if features.epochs:
            for side, response in self._responses(sampled).items():
                unit.responses[side].add(np.where(missing, np.nan, response))

        # The features of epochs are linear, and so need no original.
        original = np.zeros(1, np.float32) if features.epochs else series.values
        before: np.ndarray | float = 0
        if not features.epochs:
            resampled = len(sampled.resampled.values) != len(original)
            before = features.of(original, missing, sampled.cuts[0]) if resampled else real[0]
        for each, differences in changes.items():
            method, direction = each.sidecar.method, each.sidecar.target_class
            rows.results += [(method, result) for result in each.results]
            rows.metrics += _metrics(each, sampled)
            for result, difference in zip(each.samples, differences, strict=True):
                if result.flipped and result.predicted_class is not None:
                    way = (self.target.origin(result.predicted_class, direction), direction)
                    size = np.where(missing, np.nan, regional_change(difference, signed=False))
                    after = original + difference
                    timed = None if features.epochs else sampled.resampled.like(after)
                    unit.changes[method, *way].add(features.of(after, missing, timed) - before)
                    unit.sizes[method, self._contrasts[frozenset(way)]].add(size)
        if not changes:
            headings = (self._headings(each) for each in predicted or [None])
            rows.unexplained.append((series.run, set(chain(*headings))))

    def _headings(self, predicted: Value | None) -> Sequence[str]:
        return self.target.directions if predicted is None else self.target.headings(predicted)

    def _predictions(
        self, sampled: SampledRun, stored: Sequence[StoredExplanation]
    ) -> Sequence[Value | None]:
        """A sample that lies in the only direction that was asked for has no explanation."""
        recorded = {s.onset: s.predicted_class for each in stored for s in each.samples}
        known = [recorded.get(sample.onset) for sample in sampled.samples]
        if None not in known or self.predictor is None:
            return known
        return self.predictor.predict(sampled.cuts, self.predictor.fold_of(sampled.samples[0]))

    def _responses(self, sampled: SampledRun) -> dict[str, np.ndarray]:
        """Each side's least-squares response (regions,), which no classifier touches.

        Events without a target share a regressor, or their response would pass for a side's.
        """
        from dreamr_bids.glm.design import task_regressors  # nilearn's GLM is slow to import

        events, run = (
            events_of(self.table.of_run(sampled.series.run), self.target),
            sampled.resampled,
        )
        design = task_regressors(events, self._durations, len(run.values), run.tr, run.start_time)
        coefficients = np.linalg.lstsq(design - design.mean(0), run.values, rcond=None)[0]
        rows = zip(self._durations, coefficients, design.T, strict=True)
        return {name: row for name, row, column in rows if column.any()}


def _metrics(stored: StoredExplanation, sampled: SampledRun) -> Iterator[dict[str, Any]]:
    sidecar = stored.sidecar
    for result in stored.samples:
        row: dict[str, Any] = {
            "run": stored.run,
            "participant_id": f"sub-{participant_of(stored.run)}",
            "method": sidecar.method,
            "target_class": sidecar.target_class,
            "onset": result.onset,
            "fold": sidecar.fold,
        }
        row |= {name: getattr(result, name) for name in METRICS}
        if not sidecar.epochs:  # a scan's explanation holds whatever its label has become
            row["true_class"] = sampled.samples[0].target
        yield row
