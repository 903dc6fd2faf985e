"""The group level's results, from the outputs of the participant level."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from dreamr_bids.bayes.graph import Graph
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.options import Grouping
from dreamr_bids.derivatives.series import Extraction
from dreamr_bids.errors import InputError
from dreamr_bids.explain.methods import NAMES
from dreamr_bids.explain.tally import Result, Tally
from dreamr_bids.group.collect import Collector
from dreamr_bids.group.features import Features
from dreamr_bids.group.maps import CohortMap, cohort_map, real_difference
from dreamr_bids.group.nuisance import NUISANCES, SITE, Check, check_nuisance
from dreamr_bids.group.units import UnitReader
from dreamr_bids.models.accuracy import balanced_accuracy
from dreamr_bids.models.card import Card
from dreamr_bids.models.cohort import Cohort
from dreamr_bids.models.scores import Accuracy
from dreamr_bids.signals.regions import region_centres


@dataclass(frozen=True, eq=False)
class GroupResult:
    card: Card
    features: Features
    accuracy: Accuracy | None  # on this cohort; None where its labels cannot tell
    trusted: bool  # whether that is above chance
    maps: list[CohortMap]
    metrics: pd.DataFrame  # a row per explanation
    methods: pd.DataFrame  # a row per method
    checks: list[Check]
    left_out: dict[str, str]
    at_target: int  # runs that are assigned to the only target, and so have no explanation


def analyse(
    runs: Sequence[Run],
    extraction: Extraction,
    model: Path,
    grouping: Grouping,
    threads: int = 1,
) -> GroupResult:
    """Summarise the explanations that a model made of these runs."""
    reader = UnitReader(extraction, model, grouping)
    card, collector = reader.card, Collector(reader)
    collector.collect(runs, threads)
    if not collector.explanations:
        raise InputError(
            f"{extraction.out_dir} holds no up-to-date explanation of these runs by this model"
            f"{' and --method' if grouping.methods else ''}"
            f"{' and --target-class' if grouping.targets else ''}; run the participant level first."
        )
    metrics = pd.DataFrame(collector.explanations)
    columns = ["run", "subject", "unit", "label", "predicted", *NUISANCES]
    samples = pd.DataFrame(collector.samples).reindex(columns=columns)
    samples[SITE] = samples["subject"].map(grouping.sites)
    accuracy = _accuracy(samples, card)

    centres = region_centres(extraction.atlas)
    graph = None if centres is None else Graph.from_centres(centres)
    trusted = accuracy is not None and accuracy.above_chance
    keys = sorted(collector.changes, key=lambda key: (NAMES.index(key[0]), key[1]))
    real = {pair: real_difference(collector, pair, graph) for pair in {pair for _, pair in keys}}
    maps = [cohort_map(collector, name, pair, real[pair], graph, trusted) for name, pair in keys]
    checks = [check_nuisance(name, samples, card.classes, len(card.folds)) for name in NUISANCES]
    summary = _compare_methods(metrics, maps)
    return GroupResult(
        card,
        collector.features,
        accuracy,
        trusted,
        maps,
        metrics,
        summary,
        checks,
        dict(sorted((grouping.left_out | collector.left_out).items())),
        len(collector.at_target),
    )


def _accuracy(samples: pd.DataFrame, card: Card) -> Accuracy | None:
    """On the runs in hand, which may be a part of the model's cohort, or another."""
    if set(samples["label"]) != set(card.classes) or samples["predicted"].isna().any():
        return None
    labels, predicted = (
        torch.tensor([*map(card.classes.index, samples[c])]) for c in ("label", "predicted")
    )
    return balanced_accuracy(Cohort([], labels, samples["unit"].tolist(), card.classes), predicted)


def _compare_methods(metrics: pd.DataFrame, maps: Sequence[CohortMap]) -> pd.DataFrame:
    rows = []
    for method in (name for name in NAMES if name in set(metrics["method"])):
        own = metrics[metrics["method"] == method]
        judged = (own[column] == own["target_class"] for column in ("judge_before", "judge_after"))
        tally = Tally.of(map(Result, own["flipped"], *judged, own["proximity"]))
        over_pairs = {
            key: pd.Series(
                [getattr(each, key) for each in maps if each.method == method], dtype=float
            ).mean()
            for key in ("agreement", "fold_agreement", "consistency")
        }
        rows.append(
            {"method": method} | vars(tally) | {"sparsity": own["sparsity"].mean()} | over_pairs
        )
    return pd.DataFrame(rows)
