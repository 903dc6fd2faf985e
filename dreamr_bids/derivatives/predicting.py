"""A stored model's verdicts on stored series."""

from pathlib import Path

import torch

from dreamr_bids.dataset.labels import Labels
from dreamr_bids.dataset.runs import Run
from dreamr_bids.derivatives.sampling import SampledRun, group_of
from dreamr_bids.models.card import read_card
from dreamr_bids.models.external import check_classifier
from dreamr_bids.models.model import Fold
from dreamr_bids.models.prediction import Classifier, predict
from dreamr_bids.models.store import load_model, load_same_classifier


class CohortClassifier:
    """Loads a model once, and gives each run the fold that never saw its group."""

    def __init__(self, folder: Path, labels: Labels, own: str | None, device: torch.device) -> None:
        self.card, self.labels, self.device = read_card(folder), labels, device
        self.model = load_model(folder, self.card, device)
        self._own = load_same_classifier(own, self.card, device)
        self._checked: set[int] = set()

    def fold_of(self, run: Run) -> int:
        return self.card.fold_of(run.subject, group_of(run, self.labels))

    def parts_for(self, run: Run) -> tuple[Fold, Classifier]:
        fold = self.model.folds[self.fold_of(run) - 1]
        classifier = self._own if fold.classifier is None else fold.classifier
        assert classifier is not None
        return fold, classifier

    def predict(self, sampled: SampledRun) -> list[str]:
        """The class of each of the run's samples, of which there must be some."""
        classes = self.card.classes
        if self._own is not None and (frames := sampled.samples[0].frames) not in self._checked:
            regions = len(self.card.atlas.regions)
            check_classifier(self._own, [frames], regions, len(classes), self.device)
            self._checked.add(frames)
        cuts = [torch.from_numpy(sampled.view.cut(sample)) for sample in sampled.samples]
        logits = predict(self.parts_for(sampled.run)[1], cuts, self.device)
        return [classes[position] for position in logits.argmax(1).tolist()]
