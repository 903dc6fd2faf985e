"""Explanations of arrays, for notebooks. No BIDS folder or neuroimaging package is needed."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dreamr_bids.errors import InputError
from dreamr_bids.explain.explainer import Explainer, Explanation
from dreamr_bids.explain.guidance import kind_shares
from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.decoding.crossfit import fit_classifier as _fit_classifier
from dreamr_bids.models.decoding.external import check_classifier
from dreamr_bids.models.decoding.prediction import predict
from dreamr_bids.models.devices import choose_device
from dreamr_bids.models.diffusion.prior import Prior, train_prior
from dreamr_bids.models.features import standardise
from dreamr_bids.models.guidance import BUDGET, COHORT, SMOOTHINGS, Guidance
from dreamr_bids.models.presets import CLASSIFIERS, PRESETS, Preset, default_classifier
from dreamr_bids.models.targets import Target, make_target
from dreamr_bids.models.training.trainer import Trainer

__all__ = ["Explanation", "explain", "fit_classifier", "fit_prior"]

Scans = Iterable[Any]  # arrays or tensors shaped (time, regions), or one (scans, time, regions)


def fit_prior(
    scans: Scans,
    *,
    groups: Sequence[Any] | None = None,
    epochs: bool = False,
    preset: str = "standard",
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> Prior:
    """Fit the diffusion prior. It needs no labels.

    Parameters
    ----------
    scans
        Series shaped (time, regions), z-scored per region, of any lengths.
    groups
        The participant or family of each scan. Some groups are held out to decide when to stop.
    epochs
        Whether the scans are epochs cut from z-scored runs. These keep their mean level.
    """
    samples = _samples(scans, epochs)
    names = [str(group) for group in (range(len(samples)) if groups is None else groups)]
    if len(names) != len(samples) or len(set(names)) < 2:
        raise InputError("The prior needs at least two scans or groups, and one group per scan.")
    trainer = Trainer(seed, choose_device(device), None, progress, torch.get_num_threads())
    return train_prior(samples, names, epochs, _preset(preset), trainer)


def fit_classifier(
    scans: Scans,
    labels: Sequence[Any],
    *,
    kind: str | None = None,
    groups: Sequence[Any] | None = None,
    epochs: bool = False,
    preset: str = "standard",
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> nn.Module:
    """Fit a classifier to all the scans given, so keep those to explain out of them.

    Its logits are in the order of the sorted labels.

    Parameters
    ----------
    kind
        `stacked`, `bolt` or `connectome`. By default the first, or `bolt` with the `paper` preset.
    groups
        The participant or family of each scan. `stacked` is tuned and calibrated on other groups.
    """
    samples, classes = _samples(scans, epochs), sorted(set(values := _plain(labels)))
    if len(values) != len(samples) or len(classes) < 2:
        raise InputError("A classifier needs one label per scan, and at least two classes.")
    if groups is not None and (len(groups) != len(samples) or len(set(_plain(groups))) < 2):
        raise InputError("A classifier needs one group per scan, and at least two groups.")
    if (kind := kind or default_classifier(preset)) not in CLASSIFIERS:
        raise InputError(f"There is no classifier {kind!r}; choose from {', '.join(CLASSIFIERS)}.")
    positions = [str(classes.index(label)) for label in values]
    cohort = Cohort.of(samples, positions, _numbered_classes(len(classes)), groups, epochs)
    trainer = Trainer(seed, choose_device(device), progress=progress)
    return _fit_classifier(kind, cohort, _preset(preset), trainer, "classifier")


def explain(
    scans: Scans,
    classifier: nn.Module,
    prior: Prior,
    *,
    targets: int | Sequence[int] | None = None,
    reference: Scans | None = None,
    smoothing: str = COHORT,
    method: str = "dreamr",
    seed: int = 0,
    batch_size: int | None = None,
) -> list[Explanation]:
    """Return one explanation per scan. Each depends on its own scan and the seed alone.

    Parameters
    ----------
    classifier
        Maps (batch, time, regions) to (batch, classes) logits, on the prior's device.
    targets
        The position of the class to reach, for all scans or for each. By default it is each
        scan's second most probable class.
    reference
        Real scans, such as the training set. They show which kinds of difference the classifier
        uses, and how sure it gets. Without them a counterfactual follows the prior's first level
        alone, and spends a fixed budget.
    smoothing
        `focal`, `cohort`, `smooth` or `smoothest`. The command learns it, which takes labels.
    """
    if smoothing not in SMOOTHINGS:
        raise InputError(
            f"There is no smoothing {smoothing!r}; choose from {', '.join(SMOOTHINGS)}."
        )
    device = prior.gaussian.basis.device
    samples = _samples(scans, prior.epochs, prior.regions)
    check_classifier(classifier, map(len, samples), prior.regions, None, device)
    logits = predict(classifier, samples, device)
    wanted = logits.topk(2).indices[:, 1] if targets is None else torch.as_tensor(targets)
    if wanted.shape not in ((), (len(samples),)) or not set(wanted.flatten().tolist()) <= set(
        range(logits.shape[1])
    ):
        raise InputError(
            f"targets must be one class position from 0 to {logits.shape[1] - 1}, or one per scan."
        )
    target = _numbered_classes(logits.shape[1])
    guidance = Guidance((torch.inf,) * target.width, budget=BUDGET)
    if reference is not None:
        real = _samples(reference, prior.epochs, prior.regions)
        margins = target.typical_margins(predict(classifier, real, device)).tolist()
        shares = {} if prior.epochs else kind_shares(real, lambda row: classifier, device)
        guidance = Guidance(tuple(margins), shares, dict.fromkeys(shares, smoothing))
    names = [hashlib.sha256(sample.numpy().tobytes()).hexdigest() for sample in samples]
    each = wanted.long().expand(len(samples)).tolist()
    return Explainer(classifier, prior, target, guidance).explain(
        samples, each, names, method, seed, batch_size
    )


def _samples(scans: Scans, epochs: bool, regions: int | None = None) -> list[Tensor]:
    samples = [torch.asarray(scan, copy=True, requires_grad=False).float().cpu() for scan in scans]
    if not samples:
        raise InputError("No scans were given.")
    for position, sample in enumerate(samples):
        if (
            sample.ndim != 2
            or min(sample.shape) < 2
            or sample.shape[1] != (regions or samples[0].shape[1])
        ):
            raise InputError(
                f"Scan {position} is shaped {tuple(sample.shape)}; pass a list of scans, each "
                f"shaped (time, {regions or 'regions'}) with the same regions."
            )
        if not sample.isfinite().all():
            raise InputError(f"Scan {position} holds NaN or infinity; set a missing region to 0.")
        # The prior's noise levels and the size of a change are in standard deviations.
        if epochs and sample.square().mean() > 100:
            raise InputError(
                f"Epoch {position} is not in standard deviations; z-score its run first."
            )
        if not epochs and not torch.allclose(sample, standardise(sample), rtol=0.05, atol=0.05):
            raise InputError(
                f"Scan {position} is not z-scored; pass scipy.stats.zscore(scan, axis=0), shaped "
                "(time, regions), or fit the prior with epochs=True."
            )
    return samples


def _numbered_classes(count: int) -> Target:
    return make_target("class", [str(position) for position in range(count)])


def _plain(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _preset(name: str) -> Preset:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}; choose from {', '.join(PRESETS)}.")
    return PRESETS[name]
