import torch

from dreamr_bids.models.networks.dense import LARGE_PRODUCT, linear
from dreamr_bids.models.randomness import stream


def test_a_large_product_equals_torchs():
    shapes = ((3, 130, 200), (90, 130), (90,))
    inputs, weight, bias = (torch.randn(s, generator=stream(0)).requires_grad_() for s in shapes)
    assert inputs.numel() * len(weight) > LARGE_PRODUCT
    results = []
    for function in (linear, torch.nn.functional.linear):
        outputs = function(inputs.mT, weight, bias)
        results.append((outputs, torch.autograd.grad(outputs.sin().sum(), (inputs, weight, bias))))
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-4)
