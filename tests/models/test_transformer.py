import pytest
import torch

from dreamr_bids.models.decoding.bolt import Bolt
from dreamr_bids.models.diffusion.denoiser import Remainder
from dreamr_bids.models.networks.transformer import WindowAttention
from dreamr_bids.models.networks.windows import Windows
from dreamr_bids.models.presets import PRESETS
from dreamr_bids.models.randomness import seeded, stream


def plain_attention(module, sequence, frames):
    """One window at a time, projecting its frames again, and averaging the outputs."""
    size, stride, fringe = module.windows.size, module.windows.stride, module.windows.fringe
    reach = size - 1 + fringe

    def relation(query, key):
        if query < frames and key < frames:
            return key - query + reach
        return 2 * reach + (1 if query < frames else 2 if key < frames else 3)

    outputs = [[] for _ in range(sequence.shape[1])]
    for window in range(sequence.shape[1] - frames):
        start, token = window * stride, frames + window
        queries = [*range(start, min(frames, start + size)), token]
        keys = [*range(max(0, start - fringe), min(frames, start + size + fringe)), token]
        q, _, _ = (
            module.project(sequence[:, queries]).unflatten(-1, (3, module.heads, -1)).unbind(2)
        )
        _, k, v = module.project(sequence[:, keys]).unflatten(-1, (3, module.heads, -1)).unbind(2)
        bias = module.position_bias[
            :, torch.tensor([[relation(a, b) for b in keys] for a in queries])
        ]
        weights = (torch.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5 + bias).softmax(-1)
        result = module.output(torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2))
        for row, position in enumerate(queries):
            outputs[position].append(result[:, row])
    return torch.stack([torch.stack(each).mean(0) for each in outputs], dim=1)


@pytest.mark.parametrize("frames", [1, 6, 19, 20, 21, 53, 127])
@pytest.mark.parametrize(
    "windows", [Windows(20, 8, 0), Windows(20, 8, 24), Windows(20, 20, 5), Windows(50, 40, 60)]
)
def test_fast_attention_equals_plain_attention(windows, frames):
    with seeded(0):
        module = WindowAttention(12, 3, 5, windows).double()
        torch.nn.init.normal_(module.position_bias)
    shape = (2, frames + windows.count(frames), 12)
    sequence, weights = torch.randn(2, *shape, generator=stream(1), dtype=torch.float64)
    inputs = [sequence.requires_grad_(), *module.parameters()]
    fast, plain = module(sequence, frames), plain_attention(module, sequence, frames)
    torch.testing.assert_close(fast, plain, rtol=1e-6, atol=1e-6)
    gradients = [torch.autograd.grad((each * weights).sum(), inputs) for each in (fast, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5)

    # With frozen weights, torch takes its fused kernel.
    frozen = module.requires_grad_(False)(sequence, frames)
    (slope,) = torch.autograd.grad((frozen * weights).sum(), sequence)
    torch.testing.assert_close((frozen, slope), (plain, gradients[1][0]), rtol=1e-5, atol=1e-5)


def test_paper_preset_has_the_published_sizes():
    preset = PRESETS["paper"]
    with torch.device("meta"):
        networks = {6.5e6: Bolt(400, 2, False, preset), 34.9e6: Remainder(400, preset.denoiser)}
    for published, network in networks.items():
        assert sum(each.numel() for each in network.parameters()) == pytest.approx(
            published, rel=0.025
        )
    assert not preset.gaussian_start
