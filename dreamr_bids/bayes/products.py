"""The files that a first-level model writes."""

from dataclasses import replace

import numpy as np

from dreamr_bids.bayes.contrasts import Contrast
from dreamr_bids.bayes.design import HRF
from dreamr_bids.bayes.firstlevel import FirstLevel
from dreamr_bids.bayes.options import CUTOFF
from dreamr_bids.bayes.plan import Model
from dreamr_bids.dataset.outputs import Product, entities_of, image_products
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.series import source_uri
from dreamr_bids.derivatives.tables import format_matrix

PERCENT = "percent signal change"
STATS = ("effect", "sd", "probability", "negligible")


def design_entities(run: Run) -> dict[str, str]:
    return entities_of(run, desc="design", suffix="timeseries", extension=".tsv")


def statmap_entities(model: Model, contrast: Contrast, stat: str) -> dict[str, str]:
    pooled = replace(model.runs[0], name=model.name)
    return entities_of(pooled, contrast=contrast.label, stat=stat, suffix="statmap")


def glm_products(result: FirstLevel) -> list[Product]:
    """Each run's task regressors, then four maps for each contrast."""
    model, size, products = result.model, result.options.threshold, []
    for run, design, events in zip(model.runs, model.designs, model.events, strict=True):
        sidecar = {
            "Description": "The task regressors of the Bayesian GLM.",
            "Events": events.name,
            "Fingerprint": model.fingerprint,
            "RepetitionTime": run.tr,
            "StartTime": run.start_time,
            "UnusedFrames": np.flatnonzero(~np.asarray(design.usable)).tolist(),
        }
        products.append(
            Product(design_entities(run), format_matrix(design.design, [*model.durations]), sidecar)
        )

    for contrast in model.contrasts:
        effect = result.fit.contrast(contrast.weights)
        maps = [
            (effect.mean, f"The posterior mean, in {PERCENT}."),
            (effect.sd, f"The posterior standard deviation, in {PERCENT}."),
            (effect.above(size), f"P(effect > {size:g} {PERCENT})."),
            (effect.negligible(size), f"P(|effect| < {size:g} {PERCENT})."),
        ]
        for stat, (values, meaning) in zip(STATS, maps, strict=True):
            sidecar = {
                "Description": f"{meaning} Where the sd map is 0, nothing was fitted.",
                "Contrast": contrast.expression,
                "Weights": dict(zip(model.durations, contrast.weights, strict=True)),
                **_provenance(result),
            }
            images = result.dense.grid.images(result.dense.spread(values), stat)
            products += image_products(statmap_entities(model, contrast, stat), images, sidecar)
    return products


def _provenance(result: FirstLevel) -> dict[str, object]:
    model, options, fit = result.model, result.options, result.fit
    paths = (path for run in model.runs for path in (*run.files, run.mask, run.confounds) if path)
    return {
        "Sources": list(map(source_uri, paths)),
        "EffectThreshold": options.threshold,
        "SpatialPrior": options.prior,
        "Hyperparameters": {
            name: dict(zip(model.durations, values.tolist(), strict=True))
            for name, values in fit.hyperparameters.items()
        },
        "AutoregressiveOrder": options.order,
        "HemodynamicModel": HRF,
        "TypicalDurations": model.durations,
        "HighPassCutoff": CUTOFF,
        "Denoise": options.denoise,
        "Seed": options.seed,
        "Converged": fit.converged,
        "FreeEnergy": fit.evidence.free_energy,
        "NoiseCorrelation": fit.evidence.noise_correlation,
        "Comparisons": [
            {
                "Alternative": name,
                "LogBayesFactor": factor.log,
                "Error": factor.error,
                "NoiseAllowance": factor.allowance,
                "Verdict": factor.describe("this model", name),
            }
            for name, factor in result.comparisons.items()
        ],
        "Warnings": list(result.warnings),
        "Fingerprint": model.fingerprint,
    }
