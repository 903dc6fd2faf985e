"""Compare every method, two ablations and the baselines, on people whom none of them saw."""

import time
from dataclasses import replace
from statistics import fmean

from cohorts import Study, available, base_parser
from tables import cell, print_table

from dreamr_bids.explain import metrics
from dreamr_bids.explain.explainer import find_method
from dreamr_bids.explain.methods import NAMES
from dreamr_bids.explain.problem import Method, Problem
from dreamr_bids.explain.validation import CLASSIFIER, HAUFE, RIDGE, T_MAP
from dreamr_bids.models.diffusion.prior import Prior
from dreamr_bids.models.guidance import Guidance

FIRST_SPLIT = 100  # the settings were chosen on earlier ones
TIMED = 16


def ablation(change) -> Method:
    """The default method, on a problem that lacks a part."""
    method = find_method("dreamr")
    return replace(method, generate=lambda problem, scale: method.generate(change(problem), scale))


def without_networks(problem: Problem) -> Problem:
    prior = Prior(problem.prior.regions, problem.prior.epochs, problem.prior.preset)
    prior.gaussian = prior.distilled.gaussian = problem.prior.gaussian
    prior.people = problem.prior.people
    return replace(problem, prior=prior)


def ablations(study: Study) -> dict[str, Method]:
    found = {}
    if study.prior.people:
        found["without the second level"] = ablation(
            lambda problem: replace(problem, guidance=Guidance(problem.guidance.margins))
        )
    if study.prior.distilled.networks:
        found["without the networks"] = ablation(without_networks)
    return found


def main() -> None:
    parser = base_parser(__doc__, seed=2)
    parser.add_argument("--methods", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    for name in available(options.cohorts):
        study = Study.train(name, options)
        methods = {f"`{each}`": each for each in options.methods} | ablations(study)
        measured = study.validation(FIRST_SPLIT).run(methods, study.trainer, options.rounds)
        rows, cohort = [], study.cohort
        for label, method in methods.items():
            started = time.process_time()
            made = study.explain(TIMED, method)
            seconds = (time.process_time() - started) / len(made)
            rows.append(
                {"method": label}
                | {each: cell(measured, each, label) for each in ("replication", "transfer")}
                | {"flip rate": cell(measured, "flip rate", label)}
                | {"proximity": cell(measured, "proximity", label, 3)}
                | {"sparsity": fmean(metrics.distances(each)["Sparsity"] for each in made)}
                | {"Frechet": metrics.plausibility(made, cohort.series, cohort.labels)}
                | {"CPU s each": f"{seconds:.2f}"}
            )
        rows += [
            {"method": each, "replication": cell(measured, "replication", each)}
            for each in (T_MAP, HAUFE)
        ]
        accuracies = [cell(measured, "accuracy", each) for each in (CLASSIFIER, RIDGE)]
        print(f"### {name}\n\nAccuracy {accuracies[0]}; ridge regression {accuracies[1]}.")
        print(f"{study.guidance}; {len(study.prior.distilled.networks)} network(s) kept.\n")
        print_table(rows)


if __name__ == "__main__":
    main()
