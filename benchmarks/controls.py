"""What explanations are held against: an attribution method, shuffled labels and ablations."""

import argparse
import copy
from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

import torch
from captum.attr import IntegratedGradients
from cohorts import FOLDS, Study

from dreamr_bids.explain import metrics, search
from dreamr_bids.explain.explainer import Explainer, Explanation
from dreamr_bids.models.decoding.crossfit import fit_classifier
from dreamr_bids.models.decoding.judge import Judge
from dreamr_bids.models.decoding.prediction import predict
from dreamr_bids.models.features import connectivity
from dreamr_bids.models.presets import PRESETS
from dreamr_bids.models.randomness import stream

BASELINES = 4


def integrated_gradients(study: Study) -> tuple[list, list, list]:
    """Attributions for the second of two classes, edge maps, and that class for each scan.

    The baselines are real training scans: the classifier z-scores its input, so a path from zero
    tells nothing. The edge map is the change in FC along the integrated gradient.
    """
    attributions, edge_maps, device = [], [], study.trainer.device
    for fold in range(FOLDS):
        classifier = study.fit.folds[fold].classifier
        baselines = torch.stack(study.cohort.subset(study.some_training(fold, BASELINES)).series)

        def margin(scans, classifier=classifier):
            goals = scans.new_ones(len(scans), dtype=torch.long)
            return study.cohort.target.margin(classifier(scans), goals)

        method = IntegratedGradients(margin, multiply_by_inputs=False)
        for scan in study.cohort.subset(study.held_out(fold)).series:
            copies = scan.expand_as(baselines).to(device)
            slopes = method.attribute(copies, baselines.to(device), n_steps=16).float().cpu()
            attributions.append((slopes * (scan - baselines)).mean(0).numpy())
            edge_maps.append((connectivity(scan + slopes.mean(0)) - connectivity(scan)).numpy())
    return attributions, edge_maps, [1] * len(attributions)


def shuffled(
    study: Study, real: list[Explanation], options: argparse.Namespace
) -> tuple[list[float], float]:
    """For each shuffle of the labels, train one fold's classifier and its judge.

    Return each map's correlation with the real one, and the transfer over all.
    """
    cohort, values, results = study.cohort, [], []
    for shuffle in range(options.shuffles):
        order = torch.randperm(len(cohort.labels), generator=stream(options.seed, shuffle))
        held_out, rows = study.held_out(shuffle % FOLDS), [cohort.samples[n] for n in order]
        training = replace(cohort, samples=rows).subset(~held_out)
        classifier = fit_classifier(
            options.classifier, training, PRESETS["standard"], study.trainer, f"shuffle {shuffle}"
        )
        outputs = predict(classifier, training.series, study.trainer.device)
        typical, judge = cohort.target.typical_margins(outputs), Judge.fit(training)
        explainer = Explainer(classifier, study.prior, cohort.target, typical)
        made = study.explain(explainer, held_out, "dreamr")
        results += [metrics.result_of(each, judge) for each in made]
        values.append(_map_correlation(made, real))
    return values, metrics.Summary.of(results).transfer


def without_networks(study: Study) -> float:
    """The mean correlation of the first fold's maps with those of the Gaussian process alone."""
    plain = copy.deepcopy(study.prior)
    plain.distilled.networks.clear()
    explainers = study.explainer(0), replace(study.explainer(0), prior=plain)
    return metrics.stability(*(study.explain(e, study.held_out(0), "dreamr") for e in explainers))


def paper_transfers(study: Study) -> list[float]:
    """The transfer of the published sampler in the first fold, with the budget and without it."""
    transfers, judge = [], study.fit.folds[0].judge
    for budget in (search.BUDGET, torch.inf):
        with patch.object(search, "BUDGET", budget):
            made = study.explain(study.explainer(0), study.held_out(0), "paper")
        transfers.append(metrics.Summary.of(metrics.result_of(e, judge) for e in made).transfer)
    return transfers


def _map_correlation(first: list[Explanation], second: list[Explanation]) -> float:
    return fmean(
        metrics.correlation(metrics.signed_map(first, *pair), metrics.signed_map(second, *pair))
        for pair in metrics.class_pairs(first)
    )
