"""One pass over a cohort's series and explanations, unit by unit."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any

import numpy as np

from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.sampling import unit_of
from dreamr_bids.group.moments import Mean, TwoSides, means
from dreamr_bids.group.units import Pair, Unit, UnitReader

UNEXPLAINED = "It has no explanation, so only its real data is used."


class Collector:
    """Sums over the units. Memory does not grow with the size of their scans."""

    def __init__(self, reader: UnitReader) -> None:
        self.reader, self.features = reader, reader.features
        self.pairs: list[Pair] = list(combinations(reader.card.classes, 2))
        self.real: dict[Pair, TwoSides] = defaultdict(self._two_sides)
        self.responses: dict[Pair, TwoSides] = defaultdict(self._two_sides)
        # The first side holds the changes towards the pair's first class.
        self.changes: dict[tuple[str, Pair], TwoSides] = defaultdict(self._two_sides)
        self.sizes: dict[tuple[str, Pair], Mean] = means()
        self.real_by_fold: dict[tuple[int, str], Mean] = means()
        self.changes_by_fold: dict[tuple[int, str, Pair], Mean] = means()
        self.explanations: list[dict[str, Any]] = []
        self.samples: list[dict[str, Any]] = []
        self._failed: dict[str, str] = {}
        self._unexplained: dict[str, set[str | None]] = {}

    @property
    def at_target(self) -> set[str]:
        """The runs with nothing to explain: they are assigned to the only target already."""
        targets = {row["target_class"] for row in self.explanations}
        return {run for run, verdicts in self._unexplained.items() if len(targets | verdicts) == 1}

    @property
    def left_out(self) -> dict[str, str]:
        return self._failed | dict.fromkeys(self._unexplained.keys() - self.at_target, UNEXPLAINED)

    def _two_sides(self) -> TwoSides:
        return TwoSides(self.features.regions)

    def collect(self, runs: Sequence[Run], threads: int) -> None:
        by_unit = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.name):
            by_unit[unit_of(run, self.reader.labels)].append(run)
        units = sorted(by_unit.items())
        with ThreadPoolExecutor(threads) as pool:  # parsing tables releases the interpreter
            for start in range(0, len(units), 4 * threads):
                lot = units[start : start + 4 * threads]
                for unit in pool.map(self.reader.read, *zip(*lot, strict=True)):
                    self._add(unit)

    def _add(self, unit: Unit) -> None:
        def value(held: dict[Any, Mean], key: Any) -> np.ndarray | None:
            return held[key].value if key in held else None

        main = self.features.main
        for pair in self.pairs:
            self.real[pair].add(*(value(unit.real, name) for name in pair))
            self.responses[pair].add(*(value(unit.responses, name) for name in pair))
        for name, mean in unit.real.items():
            self.real_by_fold[unit.fold, name].add(mean.value[main])
        for (method, pair), size in unit.sizes.items():
            back, forth = (value(unit.changes, (method, *way)) for way in (pair[::-1], pair))
            self.changes[method, pair].add(back, forth)
            self.sizes[method, pair].add(size.value)
            for sign, change in ((-1, back), (1, forth)):
                if change is not None:
                    self.changes_by_fold[unit.fold, method, pair].add(sign * change[main])
        self.explanations += unit.explanations
        self.samples += unit.samples
        self._failed |= unit.left_out
        self._unexplained |= unit.unexplained
