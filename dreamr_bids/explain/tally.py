"""Flip rate, transfer and proximity, counted from the results that sidecars hold."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    flipped: bool
    judged_before: bool  # whether the judge assigned the original to the target
    judged_after: bool
    proximity: float


@dataclass(frozen=True)
class Tally:
    count: int
    flip_rate: float
    transfer: float  # among those that the judge did not assign to the target before; else NaN
    proximity: float

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Tally":
        results = list(results)
        return cls(
            len(results),
            _mean([each.flipped for each in results]),
            _mean([each.judged_after for each in results if not each.judged_before]),
            _mean([each.proximity for each in results]),
        )

    def __str__(self) -> str:
        transfer = "n/a" if self.transfer != self.transfer else f"{self.transfer:.2f}"
        return (
            f"{self.count} explained, flip rate {self.flip_rate:.2f}, "
            f"proximity {self.proximity:.3f}, transfer {transfer} (no evidence: the judge shares "
            "the classifier's training scans)"
        )


def _mean(values: list[bool] | list[float]) -> float:
    return sum(values) / len(values) if values else float("nan")
