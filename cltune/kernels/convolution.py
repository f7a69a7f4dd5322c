"""A 3×3 convolution, through convolution.c where its stride is 1."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.kernels import library


class Conv3x3(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, stride: int, bias: bool) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1, bias=bias)

    @property
    def has_kernels(self) -> bool:
        return self.stride == (1, 1) and all(map(library.fits, self.weight.shape[:2]))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if not (
            library.applies(x, weight)
            and x.ndim == 4
            and weight.shape[1:] == (x.shape[1], 3, 3)
            and self.padding == self.dilation == (1, 1)
            and (self.groups, self.padding_mode) == (1, "zeros")
            and self.has_kernels
            and x.shape[2] % 4 == x.shape[3] % 4 == 0
        ):
            return super().forward(x)
        y = _Winograd.apply(library.channels_last(x), weight.contiguous())
        return y if self.bias is None else y.add_(self.bias[:, None, None])


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        shape = (len(x), len(weight), *x.shape[2:])
        y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        _call("convolve", x, weight, y, len(weight), False)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = context.saved_tensors, context.needs_input_grad
        if library.needs_torch_gradients(gradient):
            return library.torch_gradients(partial(F.conv2d, padding=1), (x, weight), needed, gradient)
        gradient, of_x, of_weight = library.channels_last(gradient), None, None
        if needed[0]:
            _call("convolve", gradient, weight, of_x := torch.empty_like(x), x.shape[1], True)
        if needed[1]:
            _call("filter_gradient", x, gradient, of_weight := torch.empty_like(weight), len(weight))
        return of_x, of_weight


def _call(name: str, x: Tensor, operand: Tensor, result: Tensor, outputs: int, *more: int) -> None:
    batch, inputs, height, width = x.shape
    scratch = x.new_empty(library.call("scratch_floats", inputs, outputs))
    library.call(name, x, operand, result, scratch, batch, height, width, inputs, outputs, *more)
