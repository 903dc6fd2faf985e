"""From a cohort's stored series to how well its explanations hold in other people."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from dreamr_bids.dataset.samples import SITE, Sample, SampleTable
from dreamr_bids.derivatives.names import run_of
from dreamr_bids.derivatives.samples import load_cohort, sample_run
from dreamr_bids.derivatives.series import read_series, read_series_sidecar
from dreamr_bids.explain.explainer import Explainer
from dreamr_bids.explain.validation import SAMPLES, Validation
from dreamr_bids.group.nuisance import MOTION, covariate_columns
from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.presets import STACKED
from dreamr_bids.models.scores import Measured
from dreamr_bids.models.store import Predictor
from dreamr_bids.models.training.trainer import Trainer
from dreamr_bids.steps.explain import explainer_for

# A larger cohort is represented by a like part of it.
MOST_SAMPLES, MOST_EDGES = 2500, 10**8


def validate(
    timeseries: Sequence[Path],
    table: SampleTable,
    labelled: Sequence[Sample],
    predictor: Predictor,
    methods: Sequence[str],
    scratch: Path,
    threads: int,
) -> list[Measured]:
    """`labelled` are the samples of these series that have a target, with their covariates.

    The default classifier is fitted anew to halves of its own cohort. Any other is tried as it is,
    on the largest sets of people that one classifier never saw.
    """
    card, rows = predictor.card, Cohort([], labelled, predictor.target)
    trained = {(run, record.series) for run, record in card.runs.items()}
    own = [(run_of(path), read_series_sidecar(path).digest) in trained for path in timeseries]
    refit = card.classifier == STACKED and 2 * sum(own) > len(own)
    if card.classifier == STACKED and not refit:  # a known name may or may not be a known person
        rows = replace(rows, samples=[s for s in labelled if predictor.fold_of(s) is None])
    if not rows.samples or rows.fewest_groups < 2:
        return []
    edges = 1 if card.epoch_window else len(card.atlas.regions) ** 2 // 2
    most = min(MOST_SAMPLES, max(100, MOST_EDGES // edges))
    parts = min(-(-len(rows.samples) // most), rows.fewest_groups // 10)
    kept = rows.deal(parts)[0].tolist() if parts > 1 else [True] * len(rows.samples)
    chosen = {(s.run, s.onset): s for s, keep in zip(rows.samples, kept, strict=True) if keep}

    runs, tr = {run for run, _ in chosen}, card.repetition_time
    paths = sorted((path for path in timeseries if run_of(path) in runs), key=run_of)
    sampled = (sample_run(read_series(path), table, tr, card.epoch_window) for path in paths)
    cohort, _ = load_cohort(sampled, predictor.target, bool(card.epoch_window), tr, scratch)
    cohort = replace(cohort, samples=[chosen[each.run, each.onset] for each in cohort.samples])
    covariates = torch.from_numpy(covariate_columns(cohort.samples, (SITE, MOTION)))
    validation = Validation(cohort, predictor.model.prior, covariates, kind=card.leading)
    if not refit:

        @cache
        def explainer_of(fold: int) -> Explainer:
            return explainer_for(predictor, fold or None)

        folds = torch.tensor([predictor.fold_of(each) or 0 for each in cohort.samples])
        folds = folds.clamp(max=1) if card.probe else folds  # the user's own serves every fold
        validation = replace(validation, folds=folds, explainer_of=explainer_of)
    trainer = Trainer(threads=max(1, min(threads, most // len(cohort.samples))))  # for the memory
    samples = SAMPLES // 4 if card.sizes.large else SAMPLES
    return validation.run({name: name for name in methods}, trainer, samples=samples)
