"""A simulated cohort whose two classes differ in known ways, and how well maps recover those."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

TR = 2.0
NETWORKS = 6
AUTOCORRELATION = 0.6
BLOCK_SECONDS = 20
CLASSES = ("control", "patient")


@dataclass(frozen=True)
class PlantedCohort:
    """Z-scored scans, and the truth about what the second class has more of."""

    scans: np.ndarray  # (participants, time, regions)
    labels: np.ndarray  # an index into CLASSES
    networks: np.ndarray  # (regions,)
    connectivity: np.ndarray  # (regions, regions): the planted difference in correlation
    responding: np.ndarray  # (regions,): true where the block response is stronger
    response: np.ndarray  # (time,): its time course

    @property
    def regions(self) -> np.ndarray:
        """True for each region that takes part in a planted difference."""
        return (self.connectivity != 0).any(0)


def plant(
    participants: int = 100,
    regions: int = 48,
    frames: int = 160,
    effect: float = 0.15,
    seed: int = 0,
    ring_size: int = 6,
    responders: int = 3,
) -> PlantedCohort:
    """Simulate networks, individual differences, and two planted effects of size `effect` in r.

    Some regions form a ring of connections, half of them stronger and half weaker in patients.
    Others respond to a block stimulus, more so in patients, which also correlates them.
    Each effect takes its variance from the regions' own noise, so no other edge changes.
    """
    rng = np.random.default_rng(seed)
    networks = np.arange(regions) * NETWORKS // regions
    ring, responding = np.split(rng.permutation(regions)[: ring_size + responders], [ring_size])
    links = np.zeros((regions, regions))
    links[ring, np.roll(ring, 1)] = effect * (-1) ** np.arange(len(ring))
    links += links.T
    responds = np.isin(np.arange(regions), responding)
    response = _block_response(frames)

    loadings = np.c_[np.full(regions, 0.35), 0.5 * np.eye(NETWORKS)[networks]]
    labels = rng.permutation(np.arange(participants) % 2)
    scans = []
    for label in labels:
        own = loadings + 0.05 * rng.standard_normal(loadings.shape)
        evoked = responds * (0.05 + effect * label)
        covariance = own @ own.T + links * (label - 0.5)
        np.fill_diagonal(covariance, np.maximum(1 - evoked, (own**2).sum(1) + 2 * abs(effect)))
        background = slow_noise(frames, regions, rng) @ np.linalg.cholesky(covariance).T
        scan = background + np.outer(response, np.sqrt(evoked))
        scans.append((scan - scan.mean(0)) / scan.std(0))

    connectivity = links + effect * np.outer(responds, responds) * (1 - np.eye(regions))
    return PlantedCohort(
        np.array(scans, np.float32), labels, networks, connectivity, responds, response
    )


@dataclass(frozen=True)
class Recovery:
    edges: float  # ROC area for the planted edges against all others
    regions: float  # and for the regions that take part in them
    signs: float  # the share of planted edges that change in the planted direction
    response: float  # the correlation of the responding regions' change with the planted response


@dataclass(frozen=True)
class Flags:
    planted: int  # edges
    found: int  # of those, flagged with the right sign
    false: int  # all other flags


def score(
    cohort: PlantedCohort, changes: np.ndarray, fc_changes: np.ndarray, signs: np.ndarray
) -> Recovery:
    """Score (scans, time, regions) changes and their (scans, regions, regions) changes in FC.

    `signs` is 1 for a change towards the second class, and -1 for one towards the first.
    """
    upper = np.triu_indices(len(cohort.networks), 1)
    truth, found = cohort.connectivity[upper], np.tensordot(signs, fc_changes, 1)[upper]
    response = np.tensordot(signs, changes, 1)[:, cohort.responding].mean(1)
    return Recovery(
        edges=roc_auc_score(truth != 0, np.abs(found)),
        regions=roc_auc_score(cohort.regions, np.sqrt(np.square(changes).mean(1)).mean(0)),
        signs=float((np.sign(found) == np.sign(truth))[truth != 0].mean()),
        response=float(np.corrcoef(response, cohort.response)[0, 1]),
    )


def count_flags(cohort: PlantedCohort, edges: pd.DataFrame) -> Flags:
    """Hold the flags in the group level's table of edges against the planted ones."""
    truth = np.sign(cohort.connectivity[np.triu_indices(len(cohort.networks), 1)])
    found = int((edges["flagged"] & (np.sign(edges["effect"]) == truth)).sum())
    return Flags(int(np.count_nonzero(truth)), found, int(edges["flagged"].sum()) - found)


def slow_noise(frames: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Unit-variance AR(1) noise."""
    innovations = rng.standard_normal((frames + 20, columns)) * np.sqrt(1 - AUTOCORRELATION**2)
    return lfilter([1], [1, -AUTOCORRELATION], innovations, axis=0)[20:]


def _block_response(frames: int) -> np.ndarray:
    """On and off blocks through a gamma response that peaks at 5 s, z-scored."""
    seconds = np.arange(frames) * TR
    response = np.convolve(seconds // BLOCK_SECONDS % 2, seconds**5 * np.exp(-seconds))[:frames]
    return (response - response.mean()) / response.std()
