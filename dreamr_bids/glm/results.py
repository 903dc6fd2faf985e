"""From a fit to its typed results: designs, maps, counts and peaks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel as nb
import numpy as np

from dreamr_bids.bayes.posterior import Effect, find_peaks
from dreamr_bids.derivatives.glm import (
    BASELINE,
    SUMMARY,
    SURE,
    Comparison,
    ContrastSummary,
    DesignSidecar,
    GlmSummary,
    PeakSummary,
    StatmapSidecar,
    design_path,
    statmap_ending,
)
from dreamr_bids.derivatives.names import extended, input_uris, run_stem
from dreamr_bids.derivatives.store import Output, Sidecar, fingerprint, image_outputs
from dreamr_bids.derivatives.tables import format_matrix
from dreamr_bids.glm.design import HRF, GlmContrast
from dreamr_bids.glm.firstlevel import FirstLevel
from dreamr_bids.glm.options import CUTOFF
from dreamr_bids.glm.plan import GlmModel
from dreamr_bids.signals.voxelwise import Masked

PERCENT = "percent signal change"
PEAKS = 5  # of each sign


def summary_path(model: GlmModel, out_dir: Path) -> Path:
    return extended(run_stem(out_dir, model.name), SUMMARY)


def glm_outputs(result: FirstLevel, out_dir: Path) -> Iterator[Output]:
    """Each run's task regressors, the mean signal, four maps for each contrast, and the summary."""
    model, size, about = result.model, result.options.threshold, _describe_fit(result)
    for run, design, events in zip(model.runs, model.designs, model.events, strict=True):
        yield Output(
            design_path(run_stem(out_dir, run.name)),
            format_matrix(design.design, [*model.durations]),
            DesignSidecar(
                description="The task regressors of the Bayesian GLM.",
                events=events.name,
                repetition_time=run.tr,
                start_time=run.start_time,
                unused_frames=np.flatnonzero(~np.asarray(design.usable)).tolist(),
            ),
        )
    stem, voxels = run_stem(out_dir, model.name), result.voxels
    baseline = Sidecar(description="The first run's mean signal, where the model was fitted.")
    yield from image_outputs(stem, BASELINE, voxels.images(voxels.baseline, "mean"), baseline)

    summaries = []
    for contrast in model.contrasts:
        effect = result.fit.contrast(contrast.weights)
        summaries.append(_summarise(result, contrast, effect))
        maps = {
            "effect": (effect.mean, f"The posterior mean, in {PERCENT}."),
            "sd": (effect.sd, f"The posterior standard deviation, in {PERCENT}."),
            "probability": (effect.above(size), f"P(effect > {size:g} {PERCENT})."),
            "negligible": (effect.negligible(size), f"P(|effect| < {size:g} {PERCENT})."),
        }
        for stat, (values, meaning) in maps.items():
            sidecar = StatmapSidecar(
                description=f"{meaning} Where the sd map is 0, nothing was fitted.",
                contrast=contrast.expression,
                weights=dict(zip(model.durations, contrast.weights, strict=True)),
                **about,
            )
            ending = statmap_ending(contrast.label, stat)
            yield from image_outputs(stem, ending, voxels.images(values, stat), sidecar)

    about["fingerprint"] = fingerprint(model.reported)
    summary = GlmSummary(
        **about,
        runs=[run.name for run in model.runs],
        kind=model.runs[0].kind,
        space=model.runs[0].space,
        points=result.graph.size,
        left_out=voxels.left_out,
        frames=sum(len(design.modelled(model.history)) for design in model.designs),
        trace=list(result.fit.trace),
        gains=list(result.fit.gains),
        contrasts=summaries,
    )
    yield Output(summary_path(model, out_dir), None, summary)


def _describe_fit(result: FirstLevel) -> dict[str, Any]:
    """The fields of `FitSidecar`."""
    model, options, fit = result.model, result.options, result.fit
    return {
        "sources": input_uris(model.runs),
        "effect_threshold": options.threshold,
        "spatial_prior": options.prior,
        "hyperparameters": {
            name: dict(zip(model.durations, values.tolist(), strict=True))
            for name, values in fit.hyperparameters.items()
        },
        "autoregressive_order": options.order,
        "hemodynamic_model": HRF,
        "typical_durations": model.durations,
        "high_pass_cutoff": CUTOFF,
        "denoise": options.denoise,
        "seed": options.seed,
        "converged": fit.converged,
        "free_energy": fit.evidence.free_energy,
        "noise_correlation": fit.evidence.noise_correlation,
        "comparisons": [
            Comparison(
                alternative=name,
                log_bayes_factor=factor.log,
                error=factor.error,
                noise_allowance=factor.allowance,
                verdict=factor.describe("this model", name),
            )
            for name, factor in result.comparisons.items()
        ],
        "warnings": list(result.warnings),
        "fingerprint": fingerprint(model.inputs),
    }


def _summarise(result: FirstLevel, contrast: GlmContrast, effect: Effect) -> ContrastSummary:
    size, own = result.options.threshold, result.fit.unshrunk(contrast.weights)
    above, below = effect.above(size), effect.below(-size)
    peaks = [
        PeakSummary(
            place=_place(result.voxels, peak.node),
            effect=effect.mean[peak.node],
            sd=effect.sd[peak.node],
            probability=probability[peak.node],
            unshrunk=own.mean[peak.node],
            cluster=peak.cluster,
        )
        for probability in (above, below)
        for peak in find_peaks(effect.beyond(size), probability > SURE, result.graph, PEAKS)
    ]
    return ContrastSummary(
        label=contrast.label,
        expression=contrast.expression,
        above=int((above > SURE).sum()),
        below=int((below > SURE).sum()),
        negligible=int((effect.negligible(size) > SURE).sum()),
        peaks=peaks,
    )


def _place(voxels: Masked, node: int) -> str:
    element, grid = voxels.elements[node], voxels.grid
    for side, surface in zip(("left", "right"), grid.surfaces, strict=False):
        if element in surface.elements:
            return f"{side} vertex {np.argmax(surface.elements == element)}"
    i, j, k = grid.voxels[element]
    x, y, z = nb.affines.apply_affine(grid.affine, (i, j, k))
    return f"{x:z.0f}, {y:z.0f}, {z:z.0f} mm (voxel {i}, {j}, {k})"
