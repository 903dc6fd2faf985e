"""How well an output folder recovers what was planted in a simulated cohort."""

from pathlib import Path

import numpy as np

from dreamr_bids.demo.planted import CLASSES, Flags, PlantedCohort, Recovery, count_flags, score
from dreamr_bids.derivatives.catalogue import list_counterfactuals, read_explanations
from dreamr_bids.derivatives.tables import read_frame
from dreamr_bids.models.card import read_card


def score_outputs(cohort: PlantedCohort, out_dir: Path) -> tuple[Recovery, Flags]:
    """Score the default method's files, as a user would read them."""
    stored = read_explanations(list_counterfactuals(out_dir), read_card(out_dir / "model"))
    stored = [each for each in stored if each.sidecar.method == "dreamr"]
    recovery = score(
        cohort,
        np.array([each.read("explanation") for each in stored]),
        np.array([each.read("fcdiff", "relmat") for each in stored]),
        np.array([1 if each.sidecar.target_class == CLASSES[1] else -1 for each in stored]),
    )
    name = f"method-dreamr_contrast-{CLASSES[1]}Vs{CLASSES[0]}_edges.tsv"
    return recovery, count_flags(cohort, read_frame(out_dir / "group" / name))
