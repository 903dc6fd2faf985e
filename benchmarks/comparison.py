"""Compare every explanation method on the real cohorts and on planted effects."""

import argparse
import time
from statistics import fmean

import numpy as np
import torch
from cohorts import FOLDS, Study, available, base_parser
from controls import integrated_gradients, paper_transfers, shuffled, without_networks
from tables import print_table

from dreamr_bids.demo.planted import plant, score
from dreamr_bids.explain import metrics
from dreamr_bids.explain.explainer import Explanation
from dreamr_bids.explain.methods import NAMES
from dreamr_bids.explain.metrics import Summary

UTILITY_EXPLANATIONS = 12  # from each fold's training set


def measure(
    study: Study, method: str, features: torch.Tensor
) -> tuple[dict, list[Explanation], float]:
    cohort, made, results = study.cohort, [], []
    started = time.process_time()
    for fold in range(FOLDS):
        own = study.explain(study.explainer(fold), study.held_out(fold), method)
        results += [metrics.result_of(each, study.fit.folds[fold].judge) for each in own]
        made.append(own)
    seconds = (time.process_time() - started) / len(results)
    # A second seed doubles the cost, so the other methods repeat their first fold only.
    repeated = range(FOLDS if method == "dreamr" else 1)
    again = [study.explain(study.explainer(k), study.held_out(k), method, seed=1) for k in repeated]
    agreements = [
        metrics.agreement(own, features[study.held_out(k)], cohort.labels[study.held_out(k)])
        for k, own in enumerate(made)
    ]
    made, again = ([each for own in lists for each in own] for lists in (made, again))

    summary, distances = Summary.of(results), [metrics.distances(each) for each in made]
    row = {"method": f"`{method}`", "flip rate": summary.flip_rate}
    for key in distances[0]:
        row[key.lower().replace("fc", " (FC)")] = f"{fmean(each[key] for each in distances):.4f}"
    row["Frechet"] = metrics.plausibility(made, cohort.series, cohort.labels)
    row["stability"] = metrics.stability(made[: len(again)], again)
    row["agreement"] = metrics.agreement(made, features, cohort.labels)
    row["within folds"] = fmean(agreements)
    if not cohort.epochs:
        row["utility"] = utility(study, method, features)
    return row | {"CPU s each": seconds}, made, summary.transfer


def utility(study: Study, method: str | None, features: torch.Tensor) -> float:
    """Held-out balanced accuracy of a linear classifier on a method's top 1% of edges.

    Each fold's edges come from its own classifier's explanations of its own training scans, so no
    held-out label takes part. Without a method the edges are drawn at random.
    """
    cohort, predicted = study.cohort, torch.empty_like(study.cohort.labels)
    classes = cohort.target.width
    for fold in range(FOLDS):
        strength = torch.rand(features.shape[1], generator=torch.Generator().manual_seed(fold))
        if method:
            chosen = study.some_training(fold, UTILITY_EXPLANATIONS // (classes - 1))
            made = study.explain(study.explainer(fold), chosen, method)
            pairs = metrics.class_pairs(made)
            strength = sum(metrics.signed_map(made, *pair).abs() for pair in sorted(pairs))
        top = features[:, strength.topk(round(len(strength) / 100)).indices]
        held_out = study.held_out(fold)
        top = top / top[~held_out].std(0).clamp(min=1e-6)
        linear = cohort.target.fit_linear(top[~held_out], cohort.labels[~held_out])
        predicted[held_out] = linear(top[held_out]).argmax(1)
    return cohort.score(predicted).balanced


def recovery(name: str, seed: int, changes: list, fc_changes: list, targets: list) -> dict:
    found = score(
        plant(seed=seed), np.array(changes), np.array(fc_changes), 2 * np.array(targets) - 1
    )
    return {"method": name, "edges (ROC area)": found.edges, "regions (ROC area)": found.regions}


def print_controls(
    study: Study, made: list[Explanation], transfer: float, options: argparse.Namespace
) -> None:
    values, floor = shuffled(study, made, options)
    kept = len(study.prior.distilled.networks)
    spread = f"{min(values):+.2f} to {max(values):+.2f}"
    row = {
        "r with shuffled labels' maps": f"{fmean(values):+.2f} ({spread})",
        "transfer": f"{transfer:.2f}",
        "with shuffled labels": f"{floor:.2f}",
        "`paper`, with and without the budget": "{:.2f}, {:.2f}".format(*paper_transfers(study)),
        "r without the networks": f"{without_networks(study):.5f}" if kept else "none was kept",
    }
    print_table([{"cohort": study.name} | row])


def main() -> None:
    parser = base_parser(__doc__, seed=2)  # the settings were chosen with seeds 0 and 1
    parser.add_argument("--methods", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--shuffles", type=int, default=10)
    options = parser.parse_args()
    for name in available(options.cohorts):
        study = Study.train(name, options)
        cohort = study.cohort
        accuracy = study.fit.accuracy
        print(
            f"### {name}\n\n{len(cohort.series)} samples. Held-out balanced accuracy {accuracy}.\n"
        )
        features = torch.stack([metrics.map_features(x, cohort.epochs) for x in cohort.series])
        measured = {method: measure(study, method, features) for method in options.methods}
        print_table([row for row, *_ in measured.values()])
        if not cohort.epochs:
            print(f"Utility of as many random edges: {utility(study, None, features):.3f}.\n")
        if name == "planted":
            rows = []
            for method, (_, made, _) in measured.items():
                maps = [(e.difference.numpy(), e.fc_difference.numpy(), e.target) for e in made]
                rows.append(recovery(f"`{method}`", options.seed, *zip(*maps, strict=True)))
            rows.append(
                recovery("integrated gradients", options.seed, *integrated_gradients(study))
            )
            print_table(rows)
        if options.shuffles and "dreamr" in measured:
            print_controls(study, *measured["dreamr"][1:], options)


if __name__ == "__main__":
    main()
