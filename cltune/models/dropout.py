"""Dropout whose masks are a function of a key, so that a run gets the same ones alone or in a stack."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

KEY_RANGE = 2**31
_BY_CHANNEL = (F.dropout1d, F.dropout2d, F.dropout3d)


class KeyedDropout(TorchFunctionMode):
    """While active, replaces torch's dropout functions. `key` is an int64 scalar below KEY_RANGE."""

    def __init__(self, key: Tensor, calls: int = 0) -> None:
        super().__init__()
        self.key, self.calls = key, calls

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.dropout or func in _BY_CHANNEL:
            return self._drop(func is not F.dropout, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def _drop(
        self, by_channel: bool, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        if not training or p == 0:
            return input
        self.calls += 1
        shape = (*input.shape[:2], *[1] * (input.ndim - 2)) if by_channel else input.shape
        positions = _mix(torch.arange(prod(shape), device=input.device) + self.calls * 0x9E3779B1)
        draws = _mix(positions ^ self.key).view(shape)
        scale = (draws >= round(p * KEY_RANGE)).to(input.dtype) / (1 - p if p < 1 else 1)
        return input.mul_(scale) if inplace else input * scale


def _mix(values: Tensor) -> Tensor:
    """A multiply-xorshift hash on 31 bits, so that no product leaves int64."""
    values = values & (KEY_RANGE - 1)
    for multiplier in (0x7FEB352D, 0x846CA68B):
        values = ((values ^ (values >> 15)) * multiplier) & (KEY_RANGE - 1)
    return values ^ (values >> 16)
