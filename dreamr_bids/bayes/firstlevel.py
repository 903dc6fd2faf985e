"""Fitting a planned model to its images."""

from dataclasses import dataclass, replace

import numpy as np

from dreamr_bids.bayes.evidence import CORRELATED, BayesFactor, bayes_factor
from dreamr_bids.bayes.glm import fit_glm
from dreamr_bids.bayes.graph import Graph
from dreamr_bids.bayes.options import Alternative, GlmOptions
from dreamr_bids.bayes.plan import Model
from dreamr_bids.bayes.posterior import Fit
from dreamr_bids.errors import InputError
from dreamr_bids.signals.dense import Dense, read_dense


@dataclass(frozen=True, eq=False)
class FirstLevel:
    model: Model
    options: GlmOptions
    dense: Dense
    graph: Graph
    fit: Fit
    comparisons: dict[str, BayesFactor]  # of the fitted model over each alternative
    warnings: tuple[str, ...]


def fit_model(model: Model, options: GlmOptions) -> FirstLevel:
    dense = read_dense(model.runs, [np.asarray(d.usable) for d in model.designs], model.meshes)
    graph = _graph(dense)

    def fit(choice: Alternative, samples: int | None = None) -> Fit:
        kept = [name not in choice.without for name in model.durations]
        runs = [
            replace(design, data=data, design=design.design[:, kept])
            for design, data in zip(model.designs, dense.series, strict=True)
        ]
        try:
            return fit_glm(
                runs,
                graph,
                prior=choice.prior,
                samples=samples,
                order=choice.order,
                history=model.history,
                seed=options.seed,
            )
        except (ArithmeticError, np.linalg.LinAlgError) as error:  # the other models go on
            raise InputError(
                f"Its equations under the {choice.prior} prior are too ill-conditioned to solve; "
                "merge conditions that nearly coincide, or try another --spatial-prior."
            ) from error

    # An alternative's variances are not used, so it needs no more than a token sample.
    others = {each.name: fit(each, samples=1).evidence for each in model.alternatives}
    fitted = fit(Alternative("", options.prior, options.order))
    comparisons = {name: bayes_factor(fitted.evidence, other) for name, other in others.items()}
    warnings = model.notes + _warnings(model, options, fitted)
    return FirstLevel(model, options, dense, graph, fitted, comparisons, warnings)


def _graph(dense: Dense) -> Graph:
    voxels = dense.grid.voxels[dense.elements]
    volume = np.flatnonzero(voxels[:, 0] >= 0)
    edges = [volume[np.transpose(Graph.from_voxels(voxels[volume]).adjacency.nonzero())]]
    nodes = np.append(dense.spread(np.arange(len(voxels)), -1), -1).astype(int)
    for surface in dense.grid.surfaces:
        sides = np.transpose(
            Graph.from_faces(surface.faces, len(surface.points)).adjacency.nonzero()
        )
        ends = nodes[surface.elements[sides]]
        edges.append(ends[(ends >= 0).all(axis=1)])
    return Graph.from_edges(np.concatenate(edges), len(voxels))


def _warnings(model: Model, options: GlmOptions, fit: Fit) -> tuple[str, ...]:
    found = []
    if not fit.converged:
        found.append(
            "The fit did not converge, so do not rely on it; for short runs try a lighter "
            "--denoise or a lower --ar-order, and otherwise another --spatial-prior."
        )
    if options.prior == "laplacian" and (shared := fit.evidence.noise_correlation) > CORRELATED:
        found.append(
            f"Neighbours share noise (r = {shared:.2f}), which the laplacian prior takes for "
            "signal, so its probabilities are too high; the matern prior allows for this."
        )
    counts = {each.expression: fit.conflicts(each.weights).sum() for each in model.contrasts}
    if places := ", ".join(f"{count} in {name}" for name, count in counts.items() if count):
        found.append(
            f"The prior overrules some points' own data ({places}), so a small focus may be "
            "smoothed away there; compare with --spatial-prior flat."
        )
    return tuple(found)
