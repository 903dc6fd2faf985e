"""How often the 95% interval of the balanced accuracy misses the truth, in simulation."""

from dataclasses import replace

import numpy as np
import torch
from tables import print_table

from dreamr_bids.demo.planted import CLASSES, plant
from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.decoding.stacked import Design, Readout, describe
from dreamr_bids.models.scores import balanced_accuracy
from dreamr_bids.models.targets import make_target

COHORTS = 400
# Classes, participants, and each one's samples of every class; 0 gives each participant one class.
DESIGNS = [(2, 12, 0), (2, 200, 0), (3, 24, 0), (8, 48, 0), (2, 33, 30), (3, 27, 1), (8, 6, 12)]
UNEQUAL = [(5, 100), (10, 100), (20, 60), (6, 6, 100), (10, 10, 10, 100)]


def misses(classes: int, participants: int, repeats: int, truth: float) -> str:
    """The share of intervals wholly above the truth, and the share wholly below it."""
    rng, people = np.random.default_rng(0), np.arange(participants).repeat(classes * repeats or 1)
    labels = np.arange(len(people)) % classes
    above = below = 0
    for _ in range(COHORTS):
        skill = rng.beta(20 * truth, 20 * (1 - truth), participants)[people]
        predicted = (labels + (rng.random(len(labels)) > skill)) % classes
        found = balanced_accuracy(labels, predicted, list(map(str, people)), classes)
        above, below = above + (found.low > truth), below + (found.high < truth)
    return f"{above / COHORTS:.1%}, {below / COHORTS:.1%}"


def false_passes(sizes: tuple[int, ...]) -> str:
    """The share of cohorts above chance, for guesses that favour the larger classes."""
    rng, labels = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    people, guesses = (
        list(map(str, range(len(labels)))),
        rng.choice(labels, (2 * COHORTS, len(labels))),
    )
    passed = [balanced_accuracy(labels, row, people, len(sizes)).above_chance for row in guesses]
    return f"{np.mean(passed):.1%}"


def cross_validated_passes(participants: int, shuffles: int = 200) -> dict[str, object]:
    """The share of label shuffles in which the default classifier passes as above chance."""
    simulated = plant(participants, regions=24, frames=80, effect=0)
    values = [CLASSES[label] for label in simulated.labels]
    cohort = Cohort.of(list(torch.tensor(simulated.scans)), values, make_target("", CLASSES))
    design, scores = Design.of(cohort, describe(cohort), Readout.of(cohort)), []
    for turn in range(shuffles):
        own = replace(design, cohort=cohort.shuffled(turn))
        scores.append(own.cohort.score(own.outputs(own.left_out(), own.groups).argmax(1)))
    return {
        "participants": participants,
        "mean accuracy": np.mean([each.balanced for each in scores]),
        "plain interval": np.mean([each.above_chance for each in scores]),
        "widened": np.mean([each.cross_validated().above_chance for each in scores]),
    }


def main() -> None:
    rows = []
    for design in DESIGNS:
        truths = {"at chance": 1 / design[0], "at 0.75": 0.75, "at 0.93": 0.93}
        row = dict(zip(("classes", "participants", "repeats"), design, strict=True))
        rows.append(row | {name: misses(*design, truth) for name, truth in truths.items()})
    print_table(rows)
    print_table([{"sizes": str(each), "above chance": false_passes(each)} for each in UNEQUAL])
    print_table([cross_validated_passes(participants) for participants in (24, 60, 150)])


if __name__ == "__main__":
    main()
