"""Products of many frames with one matrix, which are most of the networks' arithmetic."""

from torch import Tensor, nn
from torch.nn import functional

LARGE_PRODUCT = 2**22  # multiplications; below it the call costs more than it saves


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, run on a CPU as a 1 x 1 convolution when it is large.

    torch gives matrix products to MKL and convolutions to oneDNN, and on AMD processors only the
    second uses the widest instructions.
    """
    if not inputs.is_cpu or inputs.numel() * len(weight) < LARGE_PRODUCT:
        return functional.linear(inputs, weight, bias)
    image = inputs.reshape(1, -1, 1, inputs.shape[-1]).permute(0, 3, 1, 2)  # channels last: no copy
    # Dilation changes nothing here, except that one thread gets oneDNN too.
    outputs = functional.conv2d(image, weight[..., None, None], bias, dilation=2)
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class Dense(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)
