"""Reading the series and explanations of one participant or family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dreamr_bids.dataset.files import reading
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.options import Grouping
from dreamr_bids.derivatives.predicting import CohortClassifier
from dreamr_bids.derivatives.records import StoredExplanation, explanations_of
from dreamr_bids.derivatives.sampling import SampledRun, group_of, sample_run
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.derivatives.tables import read_matrix
from dreamr_bids.errors import InputError
from dreamr_bids.explain.methods import NAMES
from dreamr_bids.group.features import Features
from dreamr_bids.group.moments import Mean, means
from dreamr_bids.group.nuisance import nuisance_of
from dreamr_bids.group.responses import Responses
from dreamr_bids.models.card import read_card

Pair = tuple[str, str]
COLUMNS = {
    "true_class": "TrueClass",
    "predicted_class": "PredictedClass",
    "flipped": "Flipped",
    "probability_before": "ProbabilityBefore",
    "probability_after": "ProbabilityAfter",
    "judge_before": "JudgeBefore",
    "judge_after": "JudgeAfter",
    "proximity": "Proximity",
    "sparsity": "Sparsity",
    "proximity_fc": "ProximityFC",
    "sparsity_fc": "SparsityFC",
}


@dataclass
class Unit:
    """One participant or family: the means of its samples."""

    name: str
    fold: int
    real: dict[str, Mean] = field(default_factory=means)  # by true class
    responses: dict[str, Mean] = field(default_factory=means)  # GLM coefficients, by class
    changes: dict[tuple[str, str, str], Mean] = field(default_factory=means)  # by method, from, to
    sizes: dict[tuple[str, Pair], Mean] = field(default_factory=means)  # regional RMS change
    explanations: list[dict[str, Any]] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    # The runs without an explanation, and the classes that their samples are assigned to.
    unexplained: dict[str, set[str | None]] = field(default_factory=dict)


class UnitReader:
    def __init__(self, extraction: Extraction, model: Path, grouping: Grouping) -> None:
        self.extraction, self.grouping = extraction, grouping
        self.card, self.labels = read_card(model), grouping.labels
        self.features = Features(extraction.atlas, self.card.epoch_window is not None)
        self._responses = Responses(grouping.labels)
        self._classifiers: CohortClassifier | None = None
        if grouping.classifier or not self.card.probe:
            device = torch.device("cpu")
            self._classifiers = CohortClassifier(model, self.labels, grouping.classifier, device)

    def read(self, name: str, runs: Sequence[Run]) -> Unit:
        unit = Unit(name, self.card.fold_of(runs[0].subject, group_of(runs[0], self.labels)))
        stored = explanations_of(runs, self.card, self.extraction.out_dir)
        for run in runs:
            try:
                self._read_run(unit, run, [each for each in stored if each.run_name == run.name])
            except InputError as error:
                unit.left_out[run.name] = str(error)
        return unit

    def _read_run(self, unit: Unit, run: Run, stored: list[StoredExplanation]) -> None:
        card = self.card
        sampled = sample_run(
            run, self.extraction, self.labels, card.repetition_time, card.epoch_window
        )
        missing = np.asarray(~sampled.series.values.any(0))
        current = [each for each in stored if each.explains(sampled)]
        wanted = [
            each
            for each in current
            if each.sidecar["Method"] in (self.grouping.methods or NAMES)
            and each.sidecar["TargetClass"] in (self.grouping.targets or card.classes)
        ]
        # Everything is read before anything is added, so a damaged run leaves no trace.
        before = None if card.epoch_window else self.features.of(sampled.series.values, missing)
        changes = [c for each in wanted for c in self._changes(each, sampled, missing, before)]
        nuisance, predicted = nuisance_of(sampled), self._predictions(sampled, current)

        for row, change, size in changes:
            unit.explanations.append(
                {"run": run.name, "participant_id": f"sub-{run.subject}"} | row
            )
            if row["flipped"]:
                way = (row["predicted_class"], row["target_class"])
                unit.changes[row["method"], *way].add(change)
                unit.sizes[row["method"], (min(way), max(way))].add(size)
        for sample, verdict, values in zip(sampled.samples, predicted, nuisance, strict=True):
            if sample.label is not None:
                unit.real[sample.label].add(self.features.of(sampled.view.cut(sample), missing))
                known = {"run": run.name, "subject": run.subject, "unit": unit.name}
                unit.samples.append(known | {"label": sample.label, "predicted": verdict} | values)
        if card.epoch_window:
            for name, response in self._responses.of(sampled).items():
                unit.responses[name].add(np.where(missing, np.nan, response))
        if not wanted:
            unit.unexplained[run.name] = set(predicted) or {None}

    def _predictions(
        self, sampled: SampledRun, stored: Sequence[StoredExplanation]
    ) -> Sequence[str | None]:
        """Each sample's predicted class. One that is the only target already has no sidecar."""
        recorded = {s.get("Onset"): s["PredictedClass"] for each in stored for s in each.samples}
        known = [recorded.get(sample.onset) for sample in sampled.samples]
        if all(known) or self._classifiers is None:
            return known
        return self._classifiers.predict(sampled)

    def _changes(
        self,
        stored: StoredExplanation,
        sampled: SampledRun,
        missing: np.ndarray,
        before: np.ndarray | None,
    ) -> Iterator[tuple[dict[str, Any], np.ndarray, np.ndarray]]:
        """Each explanation's metrics, its change in the features, and its regional RMS change.

        `before` holds a whole scan's features. Those of epochs are linear, and need none.
        """
        original, epochs = sampled.series.values, self.features.epochs
        path = stored.table("epochs" if epochs else "explanation")
        with reading(path):
            shape = (
                len(stored.samples),
                stored.sidecar.get("FramesPerEpoch", len(original)),
                len(missing),
            )
            differences = read_matrix(path).reshape(shape)
            np.asarray_chkfinite(differences)
        sidecar = stored.sidecar
        for result, difference in zip(stored.samples, differences, strict=True):
            if before is None:
                change = self.features.of(difference, missing)
            else:
                change = self.features.of(original + difference, missing) - before
            row = {"method": sidecar["Method"], "target_class": sidecar["TargetClass"]}
            row |= {"onset": result.get("Onset"), "fold": sidecar["Fold"]}
            row |= {column: result.get(key) for column, key in COLUMNS.items()}
            if not epochs:  # a scan's explanation holds whatever its label has become
                row["true_class"] = sampled.samples[0].label
            yield row, change, np.where(missing, np.nan, np.sqrt(np.square(difference).mean(0)))
