"""Training the model of a cohort of stored series."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

import torch

from dreamr_bids import __version__
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.cohort import load_cohort
from dreamr_bids.derivatives.options import Resources, Training
from dreamr_bids.derivatives.sampling import group_of
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.derivatives.tables import digest
from dreamr_bids.errors import InputError
from dreamr_bids.models.accuracy import balanced_accuracy
from dreamr_bids.models.card import FORMAT_VERSION, AtlasRecord, Card, FoldRecord, Probe, read_card
from dreamr_bids.models.devices import choose_device
from dreamr_bids.models.external import check_classifier, load_classifier, probe
from dreamr_bids.models.model import Model, cross_fit
from dreamr_bids.models.prediction import Classifier
from dreamr_bids.models.presets import PRESETS
from dreamr_bids.models.priors import train_priors
from dreamr_bids.models.store import load_same_classifier, save_model
from dreamr_bids.models.team import Team, torchrun_team
from dreamr_bids.models.trainer import Trainer

LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "nilearn", "nibabel", "nipype", "pybids")


def train_model(
    runs: Sequence[Run], extraction: Extraction, training: Training, resources: Resources
) -> Path:
    """Write `model` in the output folder, unless the same model is there already."""
    device = choose_device(resources.device)
    with torchrun_team(device) if resources.torchrun else nullcontext((Team(), device)) as joined:
        try:
            return _train(runs, extraction, training, resources, *joined)
        except torch.OutOfMemoryError as error:
            raise InputError(
                "Training does not fit in the GPU's free memory; pass --device cpu, or use a "
                "smaller --preset."
            ) from error


def _train(
    runs: Sequence[Run],
    extraction: Extraction,
    training: Training,
    resources: Resources,
    team: Team,
    device: torch.device,
) -> Path:
    if not runs:
        raise InputError("No run could be extracted, so there is nothing to train on.")
    runs, labels = sorted(runs, key=lambda run: run.name), training.labels
    tr, window = training.time_scale(runs)
    cohort, records = load_cohort(runs, extraction, labels, tr, window)
    preset, regions = PRESETS[training.preset], len(extraction.atlas.names)
    if preset.large and team.size > preset.denoiser_training.batch:
        raise InputError(
            f"The {training.preset} preset shares batches of {preset.denoiser_training.batch}; "
            "start no more ranks than that."
        )

    classifier: str | Classifier = training.classifier
    known_by = None
    if training.own_classifier:
        classifier = load_classifier(training.classifier, device)
        check_classifier(classifier, map(len, cohort.samples), regions, len(cohort.classes), device)
        frames = len(cohort.samples[0])
        known_by = Probe(frames=frames, logits=probe(classifier, frames, regions, device))
    options = (training.classifier, preset, training.folds, training.seed, window, cohort.classes)
    fingerprint = digest(records, options)
    folder = extraction.out_dir / "model"
    if folder.exists() and any(folder.iterdir()):
        if (existing := read_card(folder)).fingerprint == fingerprint:
            load_same_classifier(training.classifier, existing, device)
            return folder
        raise InputError(
            f"{folder} was trained on other data or options, and is never overwritten; "
            "move it away, or choose another output folder."
        )

    checkpoints = training.checkpoints and training.checkpoints / digest(__version__, fingerprint)
    progress = resources.progress and not (preset.large and team.rank)
    trainer = Trainer(
        training.seed, device, checkpoints, progress, resources.training_threads, team
    )
    fit = cross_fit(cohort, classifier, preset, training.folds, trainer)
    accuracy = balanced_accuracy(fit.labelled, fit.logits.argmax(1))
    if progress and team.rank == 0:
        print(f"  balanced accuracy over the folds: {accuracy}", file=sys.stderr)
    priors = train_priors(cohort.samples, cohort.groups, cohort.epochs, preset, trainer)
    if team.rank:
        return extraction.out_dir  # the first rank writes the model
    card = Card(
        format_version=FORMAT_VERSION,
        atlas=AtlasRecord(
            label=extraction.atlas.label,
            regions=extraction.atlas.names,
            option=training.atlas_option,
        ),
        space=runs[0].space,
        denoise=extraction.denoising_of(runs[0]),
        dummy_scans=extraction.dummy_scans,
        repetition_time=tr,
        predict=labels.predict,
        classes=cohort.classes,
        epoch_window=window,
        group_by=labels.group_by,
        classifier=training.classifier,
        probe=known_by,
        preset=training.preset,
        sizes=preset,
        seed=training.seed,
        held_out_accuracy=accuracy,
        folds=_fold_records(runs, training, fit.fold_of),
        runs=records,
        curves=trainer.curves,
        versions={"dreamr": __version__} | {name: version(name) for name in LIBRARIES},
        fingerprint=fingerprint,
    )
    save_model(Model(fit.folds, priors), card, folder)
    if checkpoints:
        shutil.rmtree(checkpoints, ignore_errors=True)
    return folder


def _fold_records(
    runs: Sequence[Run], training: Training, fold_of: dict[str, int]
) -> tuple[FoldRecord, ...]:
    records = []
    for fold in range(training.folds):
        groups = {group for group, own in fold_of.items() if own == fold}
        people = {f"sub-{run.subject}" for run in runs if group_of(run, training.labels) in groups}
        records.append(
            FoldRecord(
                fold=fold + 1, participants=tuple(sorted(people)), groups=tuple(sorted(groups))
            )
        )
    return tuple(records)
