"""Try four settings of each comparison method, on splits that the comparison does not use.

A setting's score is its replication plus its transfer, minus 2.5 times its proximity, averaged over
the cohorts. `dreamr` has four settings too, its smoothings, and `paper` is as published.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product

from cohorts import Study, available, base_parser
from tables import print_table

from dreamr_bids.explain.explainer import find_method

PULLS = [{"start": start, "pull": pull} for start, pull in product((64, 128), (0.3, 1.5))]
STEPS = [{"steps": steps} for steps in (1, 2, 4, 8)]
GRIDS = {
    "dime": PULLS,
    "dvce": PULLS,
    "diffscm": [{"start": start} for start in (128, 256, 512, 768)],
    "latentshift": STEPS,
    "gradient": STEPS,
}
WEIGHTS = {"replication": 1, "transfer": 1, "proximity": -2.5}


def main() -> None:
    parser = base_parser(__doc__)
    parser.set_defaults(cohorts=["planted", "abide"])
    parser.add_argument("--methods", nargs="+", choices=GRIDS, default=list(GRIDS))
    options = parser.parse_args()
    methods, names = {}, available(options.cohorts)
    for name in options.methods:
        for setting in GRIDS[name]:
            generate = partial(find_method(name).generate, **setting)
            methods[f"{name} {setting}"] = replace(find_method(name), generate=generate)

    rows = {label: defaultdict(float, {"setting": label}) for label in methods}
    for name in names:
        study = Study.train(name, options)
        for each in study.validation(0).run(methods, study.trainer, rounds=2, samples=10):
            if each.of in rows and each.metric in WEIGHTS:
                rows[each.of][f"{name} {each.metric}"] = each.value
                rows[each.of]["score"] += WEIGHTS[each.metric] * each.value / len(names)
    print_table(list(rows.values()))


if __name__ == "__main__":
    main()
