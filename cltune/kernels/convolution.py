"""A padded 3×3 convolution, through convolution.c."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.kernels import library

_LANES, _LINE = 8, 16  # as in lanes.h


class Conv3x3(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, stride: int, bias: bool) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if (
            self.stride == (1, 1)
            and library.applies(x, weight)
            and x.shape[2] % 4 == x.shape[3] % 4 == 0
            and library.fits(len(weight))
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
    filters = x.new_zeros(3, 3, x.shape[1], _padded(len(weight)))
    filters[..., : len(weight)] = weight.permute(2, 3, 1, 0)
    transformed = _transformed_like(filters)
    library.call("transform_filters", filters, transformed, filters[0, 0].numel())
    _call("convolve", x, transformed, y, len(weight))
    return y


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    outputs = gradient.shape[1]
    filters = x.new_empty(3, 3, x.shape[1], _padded(outputs))
    transformed = _transformed_like(filters)
    _call("filter_gradient", x, gradient, transformed, outputs)
    library.call("gather_filters", transformed, filters, filters[0, 0].numel())
    return filters[..., :outputs].permute(3, 2, 0, 1).contiguous()


def _padded(channels: int) -> int:
    return -(-channels // _LANES) * _LANES


def _transformed_like(filters: Tensor) -> Tensor:
    return filters.new_empty(6, 6, filters[0, 0].numel() + _LINE)


def _call(name: str, x: Tensor, operand: Tensor, result: Tensor, outputs: int) -> None:
    batch, inputs, height, width = x.shape
    scratch = x.new_zeros(library.call("scratch_floats", inputs, outputs))
    library.call(name, x, operand, result, scratch, batch, height, width, inputs, outputs)
