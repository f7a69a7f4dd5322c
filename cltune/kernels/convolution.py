"""A padded 3×3 convolution, through convolution.c."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.kernels import library

_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], device="cpu")
# G g G' of Lavin and Gray, as one matrix from a filter's 9 values to the 36 positions.
_FILTER_TRANSFORM = (torch.kron(_G, _G).double() / 24**2).float()


class Conv3x3(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, stride: int, bias: bool) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if (
            self.stride == (1, 1)
            and library.applies(x, weight)
            and x.shape[2] % 4 == x.shape[3] % 4 == len(weight) % library.CHANNEL_MULTIPLE == 0
            and weight.shape[1:] == (x.shape[1], 3, 3)
        ):
            y = _Winograd.apply(library.channels_last(x), weight)
            return y if self.bias is None else y.add_(self.bias[:, None, None])
        return super().forward(x)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _convolve(x, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = context.saved_tensors, context.needs_input_grad
        if library.needs_torch_gradients(gradient):
            return library.torch_gradients(partial(F.conv2d, padding=1), (x, weight), needed, gradient)
        gradient = library.channels_last(gradient)
        return (
            _convolve(gradient, weight.flip(2, 3).transpose(0, 1)) if needed[0] else None,
            _weight_gradient(x, gradient) if needed[1] else None,
        )


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    shape = (len(x), len(weight), *x.shape[2:])
    y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    _call("convolve", x, _FILTER_TRANSFORM @ weight.permute(2, 3, 1, 0).reshape(9, -1), y, len(weight))
    return y


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    inputs, outputs = x.shape[1], gradient.shape[1]
    transformed = x.new_zeros(len(_FILTER_TRANSFORM), inputs * outputs)
    _call("filter_gradient", x, gradient, transformed, outputs)
    return (_FILTER_TRANSFORM.T @ transformed).view(3, 3, inputs, outputs).permute(3, 2, 0, 1).contiguous()


def _call(name: str, x: Tensor, operand: Tensor, result: Tensor, outputs: int) -> None:
    batch, inputs, height, width = x.shape
    scratch = x.new_zeros(library.call("scratch_floats", inputs, outputs))
    library.call(name, x, operand, result, scratch, batch, height, width, inputs, outputs)
