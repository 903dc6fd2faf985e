"""Means and standard errors over independent units, one unit in memory at a time."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr

FEWEST_UNITS = 3


class Mean:
    """A running mean of vectors that passes over NaN."""

    def __init__(self) -> None:
        self._total: np.ndarray | float = 0.0
        self.count: np.ndarray | int = 0

    def add(self, vector: np.ndarray) -> None:
        known = np.isfinite(vector)
        self._total = self._total + np.where(known, vector, np.float64(0))
        self.count = self.count + known.astype(np.int32)

    @property
    def value(self) -> np.ndarray:
        return self._total / np.where(self.count, self.count, np.nan)


def means() -> dict[Any, Mean]:
    return defaultdict(Mean)


@dataclass(frozen=True, eq=False)
class Estimate:
    mean: np.ndarray
    error: np.ndarray  # the standard error; NaN where a side has too few units
    freedom: np.ndarray
    # (units, regions): independent rows that have this mean and this standard error
    pseudo_values: np.ndarray

    @property
    def z(self) -> np.ndarray:
        """The estimate in standard errors, corrected for their being estimated."""
        t = self.mean / np.where(self.error > 0, self.error, np.nan)
        return -np.sign(t) * ndtri(stdtr(self.freedom, -np.abs(t)).clip(1e-300))


class TwoSides:
    """Vectors on two sides, such as two classes. A unit may have either side, or both."""

    def __init__(self, regions: slice) -> None:
        self.sides, self.units = (Mean(), Mean()), [0, 0]
        self._squares, self._paired, self._products = (Mean(), Mean()), (Mean(), Mean()), Mean()
        self._regions = regions
        self._rows: list[list[np.ndarray]] = []

    def add(self, first: np.ndarray | None, second: np.ndarray | None) -> None:
        """Add one unit's own mean of each side."""
        if first is None and second is None:
            return
        rows = []
        for side, vector in enumerate((first, second)):
            rows.append(np.full(self._regions.stop, np.nan))
            if vector is not None:
                self.units[side] += 1
                self.sides[side].add(vector)
                self._squares[side].add(np.square(vector, dtype=float))
                rows[-1][:] = vector[self._regions]
        self._rows.append(rows)
        if first is not None and second is not None:
            self._products.add(np.multiply(first, second, dtype=float))
            self._paired[0].add(first + 0 * second)  # NaN wherever either side is
            self._paired[1].add(second + 0 * first)

    def estimate(self, weights: tuple[float, float]) -> Estimate:
        """The weighted sum of the sides' means, with an error that is robust to the pairing."""
        used = [side for side in (0, 1) if weights[side]]
        means = {side: self.sides[side].value for side in used}
        counts = {
            s: np.where(self.sides[s].count >= FEWEST_UNITS, self.sides[s].count, np.nan)
            for s in used
        }
        scales = {s: weights[s] / np.sqrt(counts[s] * (counts[s] - 1)) for s in used}
        mean = np.sum([weights[side] * means[side] for side in used], axis=0)
        variance = np.sum(
            [scales[s] ** 2 * counts[s] * (self._squares[s].value - means[s] ** 2) for s in used],
            axis=0,
        )
        both = self._products.count if len(used) == 2 else 0
        if np.any(both):
            paired = [each.value for each in self._paired]
            shared = self._products.value - paired[0] * means[1] - paired[1] * means[0]
            variance += (
                2 * scales[0] * scales[1] * both * np.nan_to_num(shared + means[0] * means[1])
            )
        # Exact for a paired design and for two equal groups, and cautious otherwise.
        fewest = np.min([counts[side] for side in used], axis=0)
        freedom = (fewest - 1) * (len(used) - both / fewest)

        rows, at = np.array(self._rows), self._regions
        influence = sum(np.nan_to_num((rows[:, s] - means[s][at]) * scales[s][at]) for s in used)
        pseudo_values = mean[at] + influence * np.sqrt(len(rows) * (len(rows) - 1))
        return Estimate(mean, np.sqrt(variance.clip(0)), freedom, pseudo_values)
