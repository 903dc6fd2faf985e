"""Each class's regional response in a first-level GLM, which no classifier touches."""

from dataclasses import replace

import numpy as np

from dreamr_bids.bayes.design import task_regressors
from dreamr_bids.dataset.events import typical_durations
from dreamr_bids.dataset.labels import Labels
from dreamr_bids.derivatives.sampling import SampledRun


class Responses:
    def __init__(self, labels: Labels) -> None:
        # Events of no class share a regressor, or their response would pass for a class's.
        self._events = {
            run: [*own, *(replace(event, label="") for event in labels.other_events.get(run, ()))]
            for run, own in labels.events.items()
        }
        self._durations = typical_durations(e for own in self._events.values() for e in own)

    def of(self, sampled: SampledRun) -> dict[str, np.ndarray]:
        """The least-squares coefficients (regions,) of each class that the run has."""
        events, view = self._events[sampled.run.name], sampled.view
        design = task_regressors(
            events, self._durations, len(view.values), view.tr, view.start_time
        )
        coefficients = np.linalg.lstsq(design - design.mean(0), view.values, rcond=None)[0]
        rows = zip(self._durations, coefficients, design.T, strict=True)
        return {name: row for name, row, column in rows if column.any()}
