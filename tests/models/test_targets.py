from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn.functional import cross_entropy

from dreamr_bids.derivatives.catalogue import read_explanations
from dreamr_bids.interfaces.explain import ExplainSeries
from dreamr_bids.interfaces.extract import ExtractSeries
from dreamr_bids.interfaces.group import ReportGroup, SummariseCohort
from dreamr_bids.interfaces.train import TrainModel
from dreamr_bids.models.scores import balanced_accuracy
from dreamr_bids.models.targets import Classes, Target


@pytest.mark.parametrize("c", [0.02, 1.0])
def test_the_fit_is_the_minimum_of_the_penalised_loss(c):
    labels = torch.arange(90) % 3
    features = torch.randn(90, 5, generator=torch.Generator().manual_seed(0)) + labels[:, None]
    layer = Classes("", tuple("abc")).fit_linear(features, labels, c).requires_grad_()
    cross_entropy(layer(features), labels, reduction="sum").backward()
    torch.testing.assert_close(c * layer.weight.grad, -layer.weight, atol=0.03 * c**0.5, rtol=0.02)


@dataclass(frozen=True)
class Measure(Target):
    """A continuous target of about unit size, which a counterfactual moves by one."""

    name: str
    directions: tuple[str, ...]
    width = 1

    def encode(self, values):
        return torch.tensor(list(map(float, values)))

    def decode(self, labels):
        return labels.tolist()

    def sides(self, labels):
        return (labels > 0).long()

    def expected(self, labels):
        return labels[:, None]

    def loss(self, outputs, expected):
        return (outputs - expected).square().mean()

    def linear_estimator(self):
        return Ridge()

    def predict(self, outputs):
        return outputs[:, 0]

    def score(self, labels, predicted, units):
        return balanced_accuracy(self.sides(labels), self.sides(predicted), units, 2)

    def origin(self, predicted, direction):
        return self.directions[direction == "lower"]

    def goals(self, outputs, directions):
        sign = 2.0 * directions - 1
        return torch.stack([outputs[:, 0] + sign, sign], dim=1)

    def margin(self, outputs, goals):
        return 10 * goals[:, 1] * (outputs[:, 0] - goals[:, 0])

    def probabilities(self, outputs, goals):
        higher = (10 * (outputs[:, 0] - goals[:, 0])).sigmoid()
        return torch.stack([1 - higher, higher], dim=1)

    def typical_margins(self, outputs):
        return torch.zeros(2)


@pytest.mark.parametrize("classifier", ["stacked", "bolt", "connectome"])
def test_a_continuous_target_needs_no_other_code(write_series, tmp_path, monkeypatch, classifier):
    """The first two regions are coupled by as much as each participant's score."""
    rng, scores = np.random.default_rng(0), np.linspace(-1.5, 1.5, 36)
    scans = rng.standard_normal((36, 120, 5))
    scans[..., 1] += 0.6 * scores[:, None] * scans[..., 0]
    bids, samples = write_series(tmp_path / "bids", scans, scores), tmp_path / "samples.tsv"
    runs = [f"sub-{number + 1:02d}_task-rest_run-01" for number in range(36)]
    pd.DataFrame({"run": runs, "target": scores}).to_csv(samples, sep="\t", index=False)
    monkeypatch.setattr("dreamr_bids.models.targets.Classes", Measure)
    monkeypatch.chdir(tmp_path)

    series = ExtractSeries(bold=sorted(bids.rglob("*_timeseries.tsv"))).run().outputs.timeseries
    given = {"timeseries": series, "samples": samples}
    options = {"classes": ["lower", "higher"], "classifier": classifier, "preset": "quick"}
    given["model"] = TrainModel(**given, **options, folds=3).run().outputs.model
    made = ExplainSeries(**given).run().outputs.counterfactuals
    stored = read_explanations(map(Path, made))
    assert len(stored) == 72
    assert np.corrcoef([each.sidecar.predicted_class for each in stored[::2]], scores)[0, 1] > 0.85

    summary = SummariseCohort(**given).run().outputs.summary
    edges = pd.read_csv("group/method-dreamr_contrast-higherVslower_edges.tsv", sep="\t")
    [row] = edges[edges.flagged].itertuples()
    assert (row.source, row.target, row.effect > 0) == ("r0", "r1", True)
    page = ReportGroup(summary=summary, model=given["model"]).run().outputs.report
    assert "lower turned into higher" in next(Path().rglob("*matrices_figure.svg")).read_text()
    assert "higher against lower" in Path(page).read_text()
