"""How well head motion, site, TR or scan length alone predicts the target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dreamr_bids.dataset.runs import Run
from dreamr_bids.dataset.samples import SITE, Sample
from dreamr_bids.derivatives.group import Check
from dreamr_bids.derivatives.samples import SampledRun
from dreamr_bids.errors import InputError
from dreamr_bids.models.cohort import assign_folds
from dreamr_bids.models.targets import Target
from dreamr_bids.signals.denoise import FD
from dreamr_bids.signals.formats.tsv import read_numbers
from dreamr_bids.signals.upstream import discarded_upstream

MOTION, TR, LENGTH = "head motion", "TR", "scan length"
NUISANCES = (MOTION, SITE, TR, LENGTH)


def with_nuisances(sampled: SampledRun, run: Run | None) -> list[Sample]:
    """The samples, with the covariates that their series tells. An epoch has its own motion."""
    sidecar, frames = sampled.series.sidecar, len(sampled.series.values)
    motion = [sidecar.mean_framewise_displacement] * len(sampled.samples)
    if run and run.confounds and any(sample.onset is not None for sample in sampled.samples):
        trace = read_numbers(run.confounds).get(FD, default=pd.Series())
        first_row = sidecar.dropped_frames - (discarded_upstream(run, len(trace)) or 0)
        trace, ratio = trace[first_row:][:frames], sampled.resampled.tr / run.tr
        motion = [
            trace[round(s.start * ratio) : round(s.stop * ratio)].mean() for s in sampled.spans
        ]
    common = {TR: sidecar.repetition_time, LENGTH: frames}
    return [
        replace(sample, covariates={**sample.covariates, MOTION: own, **common})
        for sample, own in zip(sampled.samples, motion, strict=True)
    ]


def covariate_columns(samples: Sequence[Sample], names: Sequence[str]) -> np.ndarray:
    """(samples, columns) for a linear model: one for each site, and ranks for the rest."""
    columns = [np.empty((len(samples), 0))]
    for name in names:
        values = pd.Series([each.covariates.get(name) for each in samples])
        ranks = None if name == SITE else values.astype(float).rank(pct=True).fillna(0.5)
        columns.append(np.c_[pd.get_dummies(values) if ranks is None else ranks])
    return np.concatenate(columns, axis=1).astype(np.float32)


def check_nuisance(name: str, samples: Sequence[Sample], target: Target, folds: int) -> Check:
    """Cross-validate a linear model of one covariate of the labelled samples."""
    samples = [each for each in samples if pd.notna(each.covariates.get(name))]
    values = pd.Series([each.covariates[name] for each in samples])
    if values.nunique() < 2:
        remark = "the same throughout" if samples else "not recorded"
        return Check(name=name, accuracy=None, remark=remark)
    if name == SITE:
        features = pd.get_dummies(values).to_numpy(np.float32)
        # Where the units are the sites themselves, a held-out site could never be recognised.
        by_site = len({(each.covariates[name], each.unit) for each in samples}) == values.nunique()
    else:
        ranks, by_site = values.rank(), False  # so that one violent mover does not decide the fit
        features = np.c_[(ranks - ranks.mean()) / ranks.std()].astype(np.float32)
    groups = [each.participant if by_site else each.unit for each in samples]
    samples = [replace(each, group=group) for each, group in zip(samples, groups, strict=True)]
    try:
        fold_of = assign_folds(samples, target, folds, seed=0)
    except InputError:
        return Check(name=name, accuracy=None, remark="known for too few participants")
    labels = target.encode([each.target for each in samples])
    predicted = cross_val_predict(
        make_pipeline(StandardScaler(with_std=False), target.linear_estimator()),
        features,
        labels.numpy(),
        cv=PredefinedSplit([fold_of[group] for group in groups]),
    )
    return Check(name=name, accuracy=target.score(labels, torch.from_numpy(predicted), groups))
