"""Finding the explanations on disk, and telling which are up to date."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dreamr_bids import __version__
from dreamr_bids.dataset.classes import safe_labels
from dreamr_bids.dataset.outputs import entities_of, figures_folder, output_path, sidecar_path
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.sampling import SampledRun
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.derivatives.tables import digest
from dreamr_bids.errors import InputError
from dreamr_bids.explain.tally import Result
from dreamr_bids.models.card import Card

COUNTERFACTUAL = "_desc-counterfactual_timeseries.json"


@dataclass(frozen=True)
class Provenance:
    """Everything that decides one explanation."""

    card: Card
    method: str
    target: str
    fold: int
    seed: int
    inputs: str  # a digest of the series and its labels

    @property
    def fingerprint(self) -> str:
        return digest(
            __version__, self.card.weights, self.method, self.target, self.seed, self.inputs
        )

    def entities(self, run: Run, desc: str, suffix: str = "timeseries") -> dict[str, str]:
        target = safe_labels(self.card.classes)[self.target]
        names = {"atlas": self.card.atlas.label, "method": self.method, "target": target}
        return entities_of(run, **names, desc=desc, suffix=suffix, extension=".tsv")


@dataclass(frozen=True, eq=False)
class StoredExplanation:
    """One run, method and target."""

    stem: Path  # the part that its files' names share
    sidecar: dict[str, Any]  # the counterfactual's

    @property
    def run_name(self) -> str:
        return self.stem.name.split("_atlas-")[0]

    @property
    def short_name(self) -> str:
        """What tells the run from its participant's others."""
        alike = ("sub-", "space-", "cohort-", "res-", "den-")
        return " ".join(part for part in self.run_name.split("_") if not part.startswith(alike))

    @property
    def series(self) -> Path:
        """The original."""
        return self.stem.with_name(Path(self.sidecar["Sources"][0]).name)

    @property
    def samples(self) -> list[dict[str, Any]]:
        """The results for each epoch, or for the whole scan."""
        return self.sidecar.get("Epochs", [self.sidecar])

    @property
    def results(self) -> list[Result]:
        target = self.sidecar["TargetClass"]
        return [
            Result(
                s["Flipped"], s["JudgeBefore"] == target, s["JudgeAfter"] == target, s["Proximity"]
            )
            for s in self.samples
        ]

    def explains(self, sampled: SampledRun) -> bool:
        """Whether it was made from this very series and, for epochs, from events that it has."""
        events = {(sample.onset, sample.label) for sample in sampled.samples}
        return self.sidecar.get("SeriesDigest") == sampled.series.digest and all(
            (each["Onset"], each["TrueClass"]) in events for each in self.sidecar.get("Epochs", ())
        )

    def table(self, desc: str, suffix: str = "timeseries") -> Path:
        return self.stem.with_name(f"{self.stem.name}_desc-{desc}_{suffix}.tsv")

    def figure(self, out_dir: Path) -> Path:
        folder = figures_folder(out_dir, self.run_name.split("_")[0].removeprefix("sub-"))
        return folder / f"{self.stem.name}_desc-explanation_figure.svg"

    def remove(self, out_dir: Path) -> None:
        self.stem.with_name(self.stem.name + COUNTERFACTUAL).unlink(missing_ok=True)
        self.figure(out_dir).unlink(missing_ok=True)
        ending = self.stem.name.removeprefix(self.run_name)
        for hemi in ("", "_hemi-[LR]"):
            for path in self.stem.parent.glob(f"{self.run_name}{hemi}{ending}_desc-*"):
                path.unlink(missing_ok=True)


def is_current(run: Run, provenance: Provenance, extraction: Extraction) -> bool:
    """The counterfactual's sidecar is written last, so it vouches for the other files."""
    path = sidecar_path(output_path(extraction.out_dir, provenance.entities(run, "counterfactual")))
    found = _read(path)
    return bool(
        found
        and found.sidecar.get("Fingerprint") == provenance.fingerprint
        and all((path.parent / name).exists() for name in found.sidecar["Files"])
    )


def find_explanations(out_dir: Path, card: Card, subject: str = "*") -> list[StoredExplanation]:
    """The explanations that this model made, sorted by name."""
    return [each for each in _all(out_dir, subject) if each.sidecar.get("Model") == card.weights]


def explanations_of(runs: Sequence[Run], card: Card, out_dir: Path) -> list[StoredExplanation]:
    names, subjects = {run.name for run in runs}, sorted({run.subject for run in runs})
    found = (each for subject in subjects for each in find_explanations(out_dir, card, subject))
    return [each for each in found if each.run_name in names]


def remove_superseded(sampled: SampledRun, card: Card, out_dir: Path) -> None:
    """Remove the run's answers to the same question that came from another model or data.

    Those for the same targets would be overwritten anyway, and the rest would pass for current.
    Answers to another question are kept, so a run whose new files would replace them is refused.
    """
    targets = {f"target-{label}".lower() for label in safe_labels(card.classes).values()}
    for each in _all(out_dir, sampled.run.subject, sampled.run.name):
        found = each.sidecar
        if (each.run_name, found.get("Atlas")) != (sampled.run.name, card.atlas.label):
            continue
        if found.get("Predict") == card.predict:
            if found.get("Model") != card.weights or not each.explains(sampled):
                each.remove(out_dir)
        elif each.stem.name.rpartition("_")[2].lower() in targets:
            raise InputError(
                f"Its explanations of {found.get('Predict')} have the file names that those of "
                f"{card.predict} need; choose another output folder."
            )


def _all(out_dir: Path, subject: str, run: str = "") -> list[StoredExplanation]:
    patterns = (f"sub-{subject}/{level}func/{run}*{COUNTERFACTUAL}" for level in ("", "ses-*/"))
    paths = sorted(path for pattern in patterns for path in out_dir.glob(pattern))
    return [found for found in map(_read, paths) if found]


def _read(path: Path) -> StoredExplanation | None:
    try:
        sidecar = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return StoredExplanation(path.with_name(path.name.removesuffix(COUNTERFACTUAL)), sidecar)
