"""The cohorts that the benchmarks run on, and their trained models."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from dreamr_bids.dataset.events import Event
from dreamr_bids.demo.planted import CLASSES, plant
from dreamr_bids.explain.explainer import Explainer, Explanation
from dreamr_bids.explain.problem import Method
from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.decoding.crossfit import CrossFit, cross_fit
from dreamr_bids.models.decoding.prediction import predict
from dreamr_bids.models.devices import choose_device
from dreamr_bids.models.diffusion.prior import Prior, train_prior
from dreamr_bids.models.presets import PRESETS
from dreamr_bids.models.targets import make_target
from dreamr_bids.models.training.trainer import Trainer
from dreamr_bids.signals.epochs import Resampled, default_window, epoch_frames

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "cohorts"
COHORTS = ("planted", "qtab", "song", "pain")
FOLDS = 5


def base_parser(description: str | None, seed: int = 1) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cohorts", nargs="+", choices=COHORTS, default=COHORTS)
    parser.add_argument("--seed", type=int, default=seed, help="also makes the planted cohort")
    parser.add_argument("--classifier", choices=("bolt", "connectome"), default="bolt")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cache", type=Path, help="keep trained networks in this folder")
    return parser


def available(names: list[str]) -> list[str]:
    if not DATA.is_dir():
        print(f"Skipping the real cohorts: {DATA} is absent.")
    return [name for name in names if name == "planted" or DATA.is_dir()]


def load_cohort(name: str, seed: int) -> Cohort:
    """qtab by sex, song by task, pain by the trial type of each epoch, or a planted cohort."""
    if name == "planted":
        planted = plant(seed=seed)
        values = [CLASSES[label] for label in planted.labels]
        return Cohort.of(list(torch.tensor(planted.scans)), values, make_target(name, CLASSES))
    scans = {
        key: np.float32(value) for key, value in np.load(DATA / name / "timeseries.npz").items()
    }
    people = pd.read_csv(DATA / name / "participants.tsv", sep="\t", index_col=0)
    rows = []
    if name == "pain":
        events: dict[str, list[Event]] = {}
        for row in pd.read_csv(DATA / name / "events.tsv", sep="\t").itertuples():
            events.setdefault(row.scan, []).append(Event(row.onset, row.duration, row.trial_type))
        tr = pd.read_csv(DATA / name / "scans.tsv", sep="\t")["tr"].max()
        window = default_window((event for own in events.values() for event in own), tr)
    for key, scan in scans.items():
        subject, task = key.split("_")[:2]
        if name == "pain":
            run, frames = Resampled(scan, tr, 0, tr), epoch_frames(window, tr)
            spans = ((run.epoch(e.onset, window, frames), e.label) for e in events[key])
            rows += [(scan[span], label, subject) for span, label in spans if span]
        elif name == "qtab":
            rows.append((scan, people["sex"][subject], people["family_id"][subject]))
        else:
            rows.append((scan, task.removeprefix("task-"), subject))
    samples, labels, groups = zip(*rows, strict=True)
    target = make_target(name, sorted(set(labels)))
    return Cohort.of(list(map(torch.tensor, samples)), labels, target, groups, name == "pain")


def trainer_for(name: str, options: argparse.Namespace) -> Trainer:
    cache = options.cache and options.cache / f"{name}-{options.seed}"
    return Trainer(
        options.seed, choose_device(options.device), cache, threads=torch.get_num_threads()
    )


@dataclass(frozen=True)
class Study:
    """A cohort with its model at the default settings."""

    name: str
    cohort: Cohort
    fit: CrossFit
    prior: Prior
    trainer: Trainer

    @classmethod
    def train(cls, name: str, options: argparse.Namespace) -> "Study":
        cohort, trainer = load_cohort(name, options.seed), trainer_for(name, options)
        preset = PRESETS["standard"]
        fit = cross_fit(cohort, options.classifier, preset, FOLDS, trainer)
        prior = train_prior(cohort.series, cohort.groups, cohort.epochs, preset, trainer)
        return cls(name, cohort, fit, prior, trainer)

    def held_out(self, fold: int) -> torch.Tensor:
        return torch.tensor([self.fit.fold_of[group] == fold for group in self.cohort.groups])

    def some_training(self, fold: int, count: int) -> torch.Tensor:
        """About `count` of a fold's training samples, spread over the cohort."""
        rows = (~self.held_out(fold)).nonzero().flatten()
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(fold))
        return torch.isin(torch.arange(len(self.cohort.labels)), rows[order[:count]])

    def explainer(self, fold: int) -> Explainer:
        parts = self.fit.folds[fold]
        return Explainer(parts.classifier, self.prior, self.cohort.target, parts.typical)

    def explain(
        self, explainer: Explainer, chosen: torch.Tensor, method: str | Method, seed: int = 0
    ) -> list[Explanation]:
        """Explain the chosen samples towards every class but the predicted one."""
        rows = chosen.nonzero().flatten().tolist()
        samples = self.cohort.subset(chosen).series
        predicted = predict(explainer.classifier, samples, self.trainer.device).argmax(1)
        work = [
            (sample, target, str(row))
            for sample, row, now in zip(samples, rows, predicted, strict=True)
            for target in range(self.cohort.target.width)
            if target != now
        ]
        return explainer.explain(*zip(*work, strict=True), method, seed)
