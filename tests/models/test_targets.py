import pytest
import torch
from torch.nn.functional import cross_entropy

from dreamr_bids.models.targets import Classes


@pytest.mark.parametrize("c", [0.02, 1.0])
def test_the_fit_is_the_minimum_of_the_penalised_loss(c):
    labels = torch.arange(90) % 3
    features = torch.randn(90, 5, generator=torch.Generator().manual_seed(0)) + labels[:, None]
    layer = Classes("", tuple("abc")).fit_linear(features, labels, c).requires_grad_()
    cross_entropy(layer(features), labels, reduction="sum").backward()
    torch.testing.assert_close(c * layer.weight.grad, -layer.weight, atol=0.03 * c**0.5, rtol=0.02)
