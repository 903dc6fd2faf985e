"""Try four settings of each method on training samples alone, and name the best.

The samples come from the first fold's training set, and are judged by a judge fitted to the rest
of that set. A setting's score is its transfer minus 2.5 times its proximity, averaged over the
cohorts: the whole budget of 0.04 costs as much as a tenth of the transfer. `paper` is as published.
"""

from dataclasses import replace
from functools import partial
from itertools import product

from cohorts import Study, available, base_parser
from tables import print_table

from dreamr_bids.explain.explainer import find_method
from dreamr_bids.explain.metrics import Summary, result_of
from dreamr_bids.models.decoding.judge import Judge

PULLS = [{"start": start, "pull": pull} for start, pull in product((64, 128), (0.3, 1.5))]
STEPS = [{"steps": steps} for steps in (1, 2, 4, 8)]
GRIDS = {
    "dreamr": [{"colouring": power} for power in (0.625, 0.75, 0.875, 1)],
    "dime": PULLS,
    "dvce": PULLS,
    "diffscm": [{"start": start} for start in (128, 256, 512, 768)],
    "latentshift": STEPS,
    "gradient": STEPS,
}
EXPLANATIONS = 20


def main() -> None:
    parser = base_parser(__doc__)
    parser.set_defaults(cohorts=["planted", "qtab", "song"])
    parser.add_argument("--methods", nargs="+", choices=GRIDS, default=list(GRIDS))
    options = parser.parse_args()
    trials = []
    for name in available(options.cohorts):
        study = Study.train(name, options)
        chosen = study.some_training(0, EXPLANATIONS // (study.cohort.target.width - 1))
        rest = study.cohort.subset(~study.held_out(0) & ~chosen)
        trials.append((study, chosen, Judge.fit(rest)))

    for name in options.methods:
        method, rows = find_method(name), []
        for setting in GRIDS[name]:
            tuned = replace(method, generate=partial(method.generate, **setting))
            row, scores = {"method": name, "setting": setting}, []
            for study, chosen, judge in trials:
                made = study.explain(study.explainer(0), chosen, tuned)
                tally = Summary.of(result_of(each, judge) for each in made)
                row[study.name] = (
                    f"{tally.flip_rate:.2f}, {tally.transfer:.2f}, {tally.proximity:.3f}"
                )
                scores.append(tally.transfer - 2.5 * tally.proximity)
            rows.append(row | {"score": sum(scores) / len(scores)})
        print("Flip rate, transfer and proximity; the best setting first.\n")
        print_table(sorted(rows, key=lambda row: -row["score"]))


if __name__ == "__main__":
    main()
