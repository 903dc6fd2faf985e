"""The files that a first-level model writes, and whether they are up to date."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dreamr_bids.bayes.contrasts import Contrast
from dreamr_bids.bayes.design import CUTOFF, HRF
from dreamr_bids.bayes.firstlevel import FirstLevel
from dreamr_bids.bayes.plan import Model
from dreamr_bids.dataset.files import read_json
from dreamr_bids.dataset.outputs import Product, entities_of, image_products, output_path
from dreamr_bids.derivatives.series import source_uri
from dreamr_bids.derivatives.tables import format_matrix
from dreamr_bids.errors import InputError

PERCENT = "percent signal change"


def stored_maps(model: Model, out_dir: Path) -> list[Path]:
    """The model's files, if all are there and up to date. The last one's sidecar vouches."""
    entities = _statmap_entities(model, model.contrasts[-1], "negligible") | {"extension": ".json"}
    last = output_path(out_dir, entities | ({"hemi": "R"} if model.runs[0].kind == "gifti" else {}))
    with suppress(InputError):
        if (sidecar := read_json(last)).get("Fingerprint") == model.fingerprint:
            paths = [last.with_name(name) for name in sidecar["Files"]]
            return paths if all(map(Path.exists, paths)) else []
    return []


def _statmap_entities(model: Model, contrast: Contrast, stat: str) -> dict[str, str]:
    pooled = replace(model.runs[0], name=model.name)
    return entities_of(pooled, contrast=contrast.label, stat=stat, suffix="statmap")


def glm_products(result: FirstLevel) -> list[Product]:
    """Each run's task regressors, then four maps for each contrast."""
    model, size, products = result.model, result.options.threshold, []
    for run, design, events in zip(model.runs, model.designs, model.events, strict=True):
        sidecar = {
            "Description": "The task regressors of the Bayesian GLM.",
            "Events": events.name,
            "RepetitionTime": run.tr,
            "StartTime": run.start_time,
            "UnusedFrames": np.flatnonzero(~np.asarray(design.usable)).tolist(),
        }
        entities = entities_of(run, desc="design", suffix="timeseries", extension=".tsv")
        products.append(
            Product(entities, format_matrix(design.design, [*model.durations]), sidecar)
        )

    for contrast in model.contrasts:
        effect = result.fit.contrast(contrast.weights)
        maps = {
            "effect": (effect.mean, f"The posterior mean, in {PERCENT}."),
            "sd": (effect.sd, f"The posterior standard deviation, in {PERCENT}."),
            "probability": (effect.above(size), f"P(effect > {size:g} {PERCENT})."),
            "negligible": (effect.negligible(size), f"P(|effect| < {size:g} {PERCENT})."),
        }
        for stat, (values, meaning) in maps.items():
            sidecar = {
                "Description": f"{meaning} Where the sd map is 0, nothing was fitted.",
                "Contrast": contrast.expression,
                "Weights": dict(zip(model.durations, contrast.weights, strict=True)),
                **_provenance(result),
            }
            images = result.dense.grid.images(result.dense.spread(values), stat)
            products += image_products(_statmap_entities(model, contrast, stat), images, sidecar)
    products[-1].sidecar["Files"] = [output_path(Path(), each.entities).name for each in products]
    products[-1].sidecar["Fingerprint"] = model.fingerprint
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
    }
