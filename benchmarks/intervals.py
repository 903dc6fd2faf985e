"""How often the 95% interval of the balanced accuracy misses the truth, in simulation."""

import numpy as np
from tables import print_table

from dreamr_bids.models.scores import balanced_accuracy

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


def main() -> None:
    rows = []
    for design in DESIGNS:
        truths = {"at chance": 1 / design[0], "at 0.75": 0.75, "at 0.93": 0.93}
        row = dict(zip(("classes", "participants", "repeats"), design, strict=True))
        rows.append(row | {name: misses(*design, truth) for name, truth in truths.items()})
    print_table(rows)
    print_table([{"sizes": str(each), "above chance": false_passes(each)} for each in UNEQUAL])


if __name__ == "__main__":
    main()
