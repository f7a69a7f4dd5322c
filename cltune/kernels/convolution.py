"""A convolution that keeps the size but for its stride, through convolution.c or patches.c."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.kernels import library


class _Conv(nn.Conv2d):
    side: int

    def __init__(self, inputs: int, outputs: int, stride: int, bias: bool) -> None:
        super().__init__(inputs, outputs, self.side, stride, padding=self.side // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        weight, side, stride = self.weight, self.side, self.stride[0]
        if not (
            library.applies(x, weight)
            and x.ndim == 4
            and weight.shape[1:] == (x.shape[1], side, side)
            and (self.stride, self.padding, self.dilation) == ((stride,) * 2, (side // 2,) * 2, (1, 1))
            and library.fits(len(weight))
            and (self.groups, self.padding_mode) == (1, "zeros")
        ):
            return super().forward(x)
        if (side, stride) == (3, 1) and x.shape[2] % 4 == x.shape[3] % 4 == 0 and library.fits(x.shape[1]):
            y = _Winograd.apply(library.channels_last(x), weight.contiguous())
        elif library.wide_registers():
            y = _ByPatches.apply(library.channels_last(x), weight, stride)
        else:
            return super().forward(x)
        return y if self.bias is None else y.add_(self.bias[:, None, None])


class Conv3x3(_Conv):
    side = 3


class Conv1x1(_Conv):
    side = 1


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        y = _images(x, len(weight), stride=1)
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


class _ByPatches(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        y, filters = _images(x, len(weight), stride), library.channels_last(weight)
        patches = x.new_empty(y[:, 0].numel(), weight[0].numel())
        context.geometry = len(x), *x.shape[2:], x.shape[1], weight.shape[-1], stride
        library.call("unfold", x, patches, *context.geometry)
        library.call("linear", patches, filters, None, y, *patches.shape, len(weight))
        context.save_for_backward(x, weight, patches, filters)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, patches, filters), needed = context.saved_tensors, context.needs_input_grad[:2]
        if library.needs_torch_gradients(gradient):
            side, stride = context.geometry[-2:]
            repeat = partial(F.conv2d, stride=stride, padding=side // 2)
            return *library.torch_gradients(repeat, (x, weight), needed, gradient), None
        of_patches, of_x = (torch.empty_like(patches), torch.zeros_like(x)) if needed[0] else (None, None)
        of_filters = torch.empty_like(filters) if needed[1] else None
        given = patches, filters, library.channels_last(gradient)
        library.call("linear_gradients", *given, of_patches, of_filters, None, *patches.shape, len(weight))
        if needed[0]:
            library.call("fold", of_x, of_patches, *context.geometry)
        return of_x, of_filters, None


def _images(x: Tensor, channels: int, stride: int) -> Tensor:
    shape = (len(x), channels, *(-(-side // stride) for side in x.shape[2:]))
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def _call(name: str, x: Tensor, operand: Tensor, result: Tensor, outputs: int, *more: int) -> None:
    batch, inputs, height, width = x.shape
    scratch = x.new_empty(library.call("scratch_floats", inputs, outputs))
    library.call(name, x, operand, result, scratch, batch, height, width, inputs, outputs, *more)
