"""From the sums over a cohort to its maps, checks and metrics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any

from dreamr_bids.bayes.graph import Graph
from dreamr_bids.derivatives.group import TABLES, CohortMap, GroupSummary, MapSummary, MethodSummary
from dreamr_bids.explain.methods import NAMES
from dreamr_bids.explain.metrics import Summary, known_mean
from dreamr_bids.group.maps import cohort_map, real_difference
from dreamr_bids.group.nuisance import NUISANCES, check_nuisance
from dreamr_bids.group.sums import CohortSums
from dreamr_bids.group.units import Rows
from dreamr_bids.models.card import Card
from dreamr_bids.models.scores import Accuracy, Measured
from dreamr_bids.signals.regions import region_centres

UNEXPLAINED = "It has no explanation, so only its real data is used."


def analyse(
    sums: CohortSums, card: Card, left_out: Mapping[str, str], validation: Sequence[Measured]
) -> tuple[GroupSummary, list[CohortMap]]:
    """`left_out` gives the cause for each run that never reached the sums."""
    rows, target = sums.rows, card.target
    accuracy = _accuracy(rows, card)
    trusted = accuracy is not None and accuracy.above_chance
    centres = region_centres(sums.features.atlas)
    graph = None if centres is None else Graph.from_centres(centres)
    keys = [key for key in product(NAMES, target.contrasts) if key in sums.changes]
    real = {contrast: real_difference(sums, contrast, graph) for contrast in {c for _, c in keys}}
    maps = [cohort_map(sums, *key, real[key[1]], graph, trusted, card) for key in keys]

    directions = {row["target_class"] for row in rows.metrics}
    lacking = {run: UNEXPLAINED for run, headings in rows.unexplained if headings & directions}
    summary = GroupSummary(
        model=card.weights,
        units=sums.features.unit,
        leading=TABLES.get(card.leading, "regions"),
        accuracy=accuracy,
        checks=[check_nuisance(name, rows.samples, target, card.asked_folds) for name in NUISANCES],
        methods=list(_compare_methods(rows, [each.summary for each in maps], validation)),
        validation=list(validation),
        maps=[each.summary for each in maps],
        participants=len({row["participant_id"] for row in rows.metrics}),
        directions=sorted(directions),
        at_target=len(rows.unexplained) - len(lacking),
        left_out=dict(sorted({**left_out, **dict(rows.left_out), **lacking}.items())),
    )
    return summary, maps


def _accuracy(rows: Rows, card: Card) -> Accuracy | None:
    """On the runs in hand, which may be a part of the model's cohort, or another."""
    if None in rows.predicted:
        return None
    target = card.target
    labels = target.encode([each.target for each in rows.samples])
    score = target.score(labels, target.encode(rows.predicted), [s.unit for s in rows.samples])
    trained_here = not card.probe and any(each.run in card.runs for each in rows.samples)
    return score.cross_validated() if score and trained_here else score


def _compare_methods(
    rows: Rows, maps: Sequence[MapSummary], validation: Sequence[Measured]
) -> Iterator[MethodSummary]:
    for method in NAMES:
        if results := [result for name, result in rows.results if name == method]:
            own = {each.metric: each.value for each in validation if each.of == method}
            elsewhere: dict[str, Any] = {
                metric: own.get(metric) for metric in ("transfer", "replication")
            }
            yield MethodSummary(
                method=method,
                agreement=known_mean(each.agreement for each in maps if each.method == method),
                **asdict(Summary.of(results)) | elsewhere,
            )
