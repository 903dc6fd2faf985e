"""Explaining stored series with a stored model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from dreamr_bids.dataset.outputs import Product
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.explanations import Explained, explanation_products
from dreamr_bids.derivatives.fit import check_fit
from dreamr_bids.derivatives.options import Explaining
from dreamr_bids.derivatives.predicting import CohortClassifier
from dreamr_bids.derivatives.records import Provenance, is_current
from dreamr_bids.derivatives.sampling import SampledRun, label_digest, sample_run
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.derivatives.tables import digest
from dreamr_bids.errors import InputError
from dreamr_bids.explain.explainer import Explainer
from dreamr_bids.signals.samples import Sample

RUNS_AT_ONCE = {"cpu": 16, "cuda": 64}


@dataclass(frozen=True, eq=False)
class Question:
    """A run's samples that the classifier does not assign to a target."""

    sampled: SampledRun
    target: str
    samples: list[Sample]


class CohortExplainer:
    """Makes the explanations that are not on disk yet."""

    def __init__(
        self, folder: Path, extraction: Extraction, options: Explaining, device: torch.device
    ) -> None:
        self.extraction, self.options = extraction, options
        self.classifiers = CohortClassifier(folder, options.labels, options.classifier, device)
        self.card = self.classifiers.card

    def lots(self, runs: Sequence[Run]) -> Iterator[list[Run]]:
        """Runs of one fold, few enough to hold in memory and to lose in a kill."""
        by_fold = defaultdict(list)
        for run in runs:
            by_fold[self.classifiers.fold_of(run)].append(run)
        count = max(RUNS_AT_ONCE[self.classifiers.device.type], self.options.batch_size or 0)
        for own in by_fold.values():
            yield from (own[start : start + count] for start in range(0, len(own), count))

    def load(self, run: Run) -> SampledRun:
        card = self.card
        check_fit(card, [run], self.extraction)
        sampled = sample_run(
            run, self.extraction, self.options.labels, card.repetition_time, card.epoch_window
        )
        if not sampled.samples:
            raise InputError("None of its events has an epoch inside the run; check the onsets.")
        return sampled

    def questions(self, sampled: SampledRun) -> list[Question]:
        pairs = list(zip(sampled.samples, self.classifiers.predict(sampled), strict=True))
        return [
            Question(sampled, target, samples)
            for target in self.options.targets or self.card.classes
            if (samples := [sample for sample, predicted in pairs if predicted != target])
        ]

    def explain(self, questions: Sequence[Question]) -> Iterator[tuple[Run, list[Product]]]:
        """Yield the products of each method, for the questions of one lot."""
        for method in self.options.methods:
            if pending := [
                each
                for each in questions
                if not is_current(each.sampled.run, self._provenance(each, method), self.extraction)
            ]:
                yield from self._answer(pending, method)

    def _answer(
        self, questions: Sequence[Question], method: str
    ) -> Iterator[tuple[Run, list[Product]]]:
        fold, classifier = self.classifiers.parts_for(questions[0].sampled.run)
        explainer = Explainer(classifier, self.classifiers.model.priors, fold.typical)
        work = [(each, sample) for each in questions for sample in each.samples]
        results = iter(
            explainer.explain(
                [torch.from_numpy(each.sampled.view.cut(sample)) for each, sample in work],
                [self.card.classes.index(each.target) for each, _ in work],
                [f"{each.sampled.run.name} {sample.first}" for each, sample in work],
                method,
                self.options.seed,
                self.options.batch_size,
            )
        )
        for each in questions:
            explained = [
                Explained(
                    sample, result, fold.judge.verdicts(result.original, result.counterfactual)
                )
                for sample, result in zip(each.samples, results, strict=False)
            ]
            provenance = self._provenance(each, method)
            products = explanation_products(each.sampled, explained, provenance, self.extraction)
            yield each.sampled.run, products

    def _provenance(self, question: Question, method: str) -> Provenance:
        run = question.sampled.run
        inputs = digest(question.sampled.series.digest, label_digest(run, self.options.labels))
        seed, fold = self.options.seed, self.classifiers.fold_of(run)
        return Provenance(self.card, method, question.target, fold, seed, inputs)
