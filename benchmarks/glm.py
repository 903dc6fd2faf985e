"""Accuracy, calibration, evidence and speed of the Bayesian GLM, on simulated data.

    OMP_NUM_THREADS=1 python benchmarks/glm.py accuracy coverage evidence smooth-noise
    OMP_NUM_THREADS=1 python benchmarks/glm.py speed --prior matern [--voxels 200000]

`speed` reports the whole process's peak memory, so run it alone.
"""

import argparse
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import simulate
from sklearn.metrics import roc_auc_score

from dreamr_bids.bayes import PRIORS
from dreamr_bids.bayes.evidence import bayes_factor
from dreamr_bids.bayes.glm import fit_glm
from dreamr_bids.bayes.graph import Graph
from dreamr_bids.bayes.noise import Recording

REFERENCE = Path(__file__).resolve().parents[2] / "shared/data/bayes/glmar_reference.npz"
DESIGN = simulate.block_design(120)


def grid(*shape: int) -> tuple[np.ndarray, np.ndarray, Graph]:
    mask = np.ones(shape, bool)
    return mask, np.argwhere(mask), Graph.from_voxels(np.argwhere(mask))


def scores(run: Recording, truth: np.ndarray, mask: np.ndarray, graph: Graph) -> list[float]:
    """ROC area and RMSE of least squares on smoothed data, of `matern` and of `laplacian`."""
    columns = np.c_[run.design, run.nuisance]
    data = np.array([simulate.smooth(frame, mask, 3) for frame in run.data])
    effects, squares = np.linalg.lstsq(columns, data)[:2]
    maps = [(effects[0], np.sqrt(squares))]
    for prior in ("matern", "laplacian"):
        effect = fit_glm([run], graph, prior=prior, order=1).contrast([1])
        maps.append((effect.mean, effect.sd))
    return [
        score
        for mean, sd in maps
        for score in (roc_auc_score(truth > 0, mean / sd), np.sqrt(np.mean((mean - truth) ** 2)))
    ]


def accuracy(options: argparse.Namespace) -> None:
    print("ROC area and RMSE of: smoothing, matern, laplacian")
    if REFERENCE.exists():
        stored, (mask, _, graph) = np.load(REFERENCE), grid(32, 32)
        run = Recording(stored["Y"].astype(float), *np.hsplit(stored["X"].astype(float), 2))
        print("reference slice", np.round(scores(run, stored["true_beta"][0], mask, graph), 4))
    for shape, count in (((32, 32), 4), ((24, 24, 24), 8), ((24, 24, 24), 24)):
        (mask, voxels, graph), rows = grid(*shape), []
        for rng in np.random.default_rng(1).spawn(options.repeats // 2):
            truth = simulate.blobs(voxels, count, rng)
            rows.append(scores(simulate.record(DESIGN, truth[None], mask, rng), truth, mask, graph))
        print(f"{shape}, {count} blobs", np.mean(rows, axis=0).round(4))


def coverage(options: argparse.Namespace) -> None:
    print("Share of 95% intervals that hold the truth: voxels, means of regions of 4 voxels a side")
    for shape, tau, kappa2, fwhm, shared in (
        ((32, 32), 30, 0.05, 0, 0),
        ((16, 16, 16), 10, 0.05, 0, 0),
        ((16, 16, 16), 1, 0.5, 0, 0),
        ((16, 16, 16), 10, 0.05, 2, 0),
        ((16, 16, 16), 20, 0.1, 2, 0.3),
    ):
        mask, voxels, graph = grid(*shape)
        regions = np.unique(voxels // 4, axis=0, return_inverse=True)[1]
        for prior in PRIORS[:2]:
            inside: list[list[float]] = [[], []]
            for rng in np.random.default_rng(2).spawn(options.repeats):
                truth = simulate.matern_map(graph, tau, kappa2, rng)
                run = simulate.record(DESIGN, truth[None], mask, rng, (0.3,), fwhm, shared)
                fit = fit_glm([run], graph, prior=prior, order=1)
                effect = fit.contrast([1])
                inside[0].append(np.mean(np.abs(effect.mean - truth) < 1.96 * effect.sd))
                for nodes in np.unique(regions)[:, None] == regions:
                    effect = fit.region([1], nodes)
                    inside[1].append(abs(effect.mean - truth[nodes].mean()) < 1.96 * effect.sd)
            title = f"{shape}, tau {tau}, kappa2 {kappa2}, noise FWHM {fwhm}, global {shared}"
            print(f"{title:<62}{prior:<10}{np.mean(inside[0]):7.3f}{np.mean(inside[1]):7.3f}")


def evidence(options: argparse.Namespace) -> None:
    print("Log Bayes factor for the task regressor: lowest, median, highest; verdicts for the task")
    mask, voxels, graph = grid(32, 32)
    for height, fwhm in ((1, 0), (0, 0), (1, 2), (0, 2)):
        name = f"{'active' if height else 'null'}, noise FWHM {fwhm}"
        for prior in PRIORS:
            factors = []
            for rng in np.random.default_rng(3).spawn(2 * options.repeats):
                truth = height * simulate.blobs(voxels, 4, rng)
                run = simulate.record(DESIGN, truth[None], mask, rng, noise_fwhm=fwhm)
                fits = [
                    fit_glm([each], graph, prior=prior, order=1, samples=8)
                    for each in (run, replace(run, design=DESIGN[:, :0]))
                ]
                factors.append(bayes_factor(*(fit.evidence for fit in fits)))
            spread = np.percentile([each.log for each in factors], [0, 50, 100]).round(1)
            wins = sum(each.log > 0 and each.grade != "no clear" for each in factors)
            print(f"{name:<22}{prior:<10}{spread}  {wins} of {len(factors)}")


def smooth_noise(options: argparse.Namespace) -> None:
    print("No effect: share of voxels with P(effect > 0) > 0.95, and with P(effect > 0.1) > 0.95")
    mask, _, graph = grid(16, 16, 16)
    for fwhm in (0, 2):
        for prior in PRIORS:
            shares = []
            for rng in np.random.default_rng(4).spawn(options.repeats):
                run = simulate.record(DESIGN, np.zeros((1, graph.size)), mask, rng, noise_fwhm=fwhm)
                effect = fit_glm([run], graph, prior=prior, order=1).contrast([1])
                shares.append([np.mean(effect.above(size) > 0.95) for size in (0, 0.1)])
            print(f"noise FWHM {fwhm}, {prior:<10}", np.mean(shares, axis=0).round(4))


def speed(options: argparse.Namespace) -> None:
    """An ellipsoid, 300 frames and AR(3); 8 conditions, from widely active to without effect."""
    rng, axes = np.random.default_rng(5), np.array([0.85, 1.15, 1 / (0.85 * 1.15)])
    axes *= (options.voxels * 3 / (4 * np.pi)) ** (1 / 3)
    offsets = np.indices(tuple(2 * axes.astype(int) + 1)).T - axes.astype(int)
    mask = ((offsets / axes) ** 2).sum(axis=-1) <= 1
    voxels, counts = np.argwhere(mask), np.array([200, 200, 100, 100, 50, 20, 0, 0])
    effects = np.array([simulate.blobs(voxels, n, rng) for n in counts * len(voxels) // 200_000])
    run = simulate.record(simulate.block_design(300, 8), effects, mask, rng, ar=(0.3, 0.1, 0.05))
    run.data[:] *= np.exp(0.3 * rng.standard_normal(len(voxels)))
    run = replace(run, nuisance=np.c_[run.nuisance, rng.standard_normal((300, options.confounds))])
    start = time.process_time()
    fit = fit_glm([run], Graph.from_voxels(voxels), prior=options.prior)
    print(
        f"{options.prior}, {len(voxels)} voxels, {options.confounds} confounds: "
        f"{time.process_time() - start:.1f} CPU s, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB, "
        f"converged {fit.converged} after {len(fit.trace)} + {len(fit.gains)} iterations, "
        f"free energy {fit.evidence.free_energy:.0f} +- {fit.evidence.error:.0f}"
    )


def main() -> None:
    tasks = (accuracy, coverage, evidence, smooth_noise, speed)
    parts = {task.__name__.replace("_", "-"): task for task in tasks}
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--prior", choices=PRIORS, default=PRIORS[0])
    parser.add_argument("--voxels", type=int, default=200_000)
    parser.add_argument("--confounds", type=int, default=0)
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
