"""Batch norm with the shortcut and ReLU that follow it, through batch_norm.c."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.kernels import library


class NormReLU(nn.BatchNorm2d):
    """A layer that computes relu(batch_norm(x) + shortcut)."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    @property
    def has_kernels(self) -> bool:
        return library.fits(self.num_features)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if self.momentum is None or not self._fits(x, shortcut):
            y = super().forward(x)
            return (y if shortcut is None else y.add_(shortcut)).relu_()
        x = library.channels_last(x)
        shortcut = None if shortcut is None else library.channels_last(shortcut)
        if not self.training:
            scale = self.weight * (self.running_var + self.eps).rsqrt()
            return _normalize(x, shortcut, self.running_mean, scale, self.bias)
        pixels, moments = _pixels(x), x.new_empty(2, x.shape[1])
        library.call("batch_moments", x, moments, pixels, x.shape[1])
        # Like torch's own update, this must not count as changing what an earlier pass saved for backward.
        self.running_mean.data.lerp_(moments[0], self.momentum)
        self.running_var.data.lerp_(moments[1] * (pixels / (pixels - 1)), self.momentum)
        self.num_batches_tracked.add_(1)
        return _FusedNorm.apply(x, shortcut, self.weight, self.bias, moments, self.eps)

    def _fits(self, x: Tensor, shortcut: Tensor | None) -> bool:
        own = (self.weight, self.bias, self.running_mean, self.running_var)
        return (
            self.track_running_stats
            and self.has_kernels
            and x.ndim == 4
            and library.applies(x, shortcut, *own)
            and (_pixels(x) > 1 if self.training else not torch.is_grad_enabled())
            and all(value is not None and value.shape == x.shape[1:2] for value in own)
            and (shortcut is None or shortcut.shape == x.shape)
        )


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        moments: Tensor,
        eps: float,
    ) -> Tensor:
        mean, inverse_sd = moments[0], (moments[1] + eps).rsqrt()
        y = _normalize(x, shortcut, mean, weight * inverse_sd, bias)
        context.save_for_backward(x, shortcut, weight, bias, y, mean, inverse_sd)
        context.eps = eps
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, shortcut, weight, bias, y, mean, inverse_sd = context.saved_tensors
        if library.needs_torch_gradients(gradient):
            repeat = partial(_with_torch, eps=context.eps, closed=y <= 0)
            inputs, needed = (x, shortcut, weight, bias), context.needs_input_grad[:4]
            return *library.torch_gradients(repeat, inputs, needed, gradient), None, None
        of_x, of_weight, of_bias = torch.empty_like(x), torch.empty_like(mean), torch.empty_like(mean)
        passed = of_x if shortcut is None else torch.empty_like(x)
        given = (x, y, library.channels_last(gradient), mean, inverse_sd, weight.contiguous())
        library.call("normalize_gradients", *given, of_x, passed, of_weight, of_bias, _pixels(x), x.shape[1])
        return of_x, None if shortcut is None else passed, of_weight, of_bias, None, None


def _with_torch(
    x: Tensor, shortcut: Tensor | None, weight: Tensor, bias: Tensor, eps: float, closed: Tensor
) -> Tensor:
    y = F.batch_norm(x, None, None, weight, bias, training=True, eps=eps)
    return (y if shortcut is None else y + shortcut).masked_fill(closed, 0)


def _normalize(x: Tensor, shortcut: Tensor | None, mean: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    y = torch.empty_like(x)
    library.call(
        "normalize", x, shortcut, mean.contiguous(), scale, bias.contiguous(), y, _pixels(x), x.shape[1]
    )
    return y


def _pixels(x: Tensor) -> int:
    return x.numel() // x.shape[1]
