"""A linear layer, through product.c."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.kernels import library


class Linear(nn.Linear):
    @property
    def has_kernels(self) -> bool:
        return library.wide_registers()  # with AVX2 alone, torch's products are as fast

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if (
            self.has_kernels
            and library.applies(x, weight, bias)
            and x.ndim == weight.ndim == 2
            and x.shape[1] == weight.shape[1]
            and (bias is None or bias.shape == weight.shape[:1])
        ):
            return _Product.apply(
                x.contiguous(), weight.contiguous(), bias if bias is None else bias.contiguous()
            )
        return super().forward(x)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight, bias)
        y = x.new_empty(len(x), len(weight))
        library.call("linear", x, weight, bias, y, *x.shape, len(weight))
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = context.saved_tensors, context.needs_input_grad
        if library.needs_torch_gradients(gradient):
            return library.torch_gradients(F.linear, inputs, needed, gradient)
        found = [
            torch.empty_like(value) if need else None for value, need in zip(inputs, needed, strict=True)
        ]
        x, weight, _ = inputs
        library.call("linear_gradients", x, weight, gradient.contiguous(), *found, *x.shape, len(weight))
        return tuple(found)
