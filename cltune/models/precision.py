"""bfloat16 for a stack. torch's autocast misses some layers under vmap, and batch norm refuses the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PRODUCTS = (F.linear, F.conv1d, F.conv2d, F.conv3d)


@contextmanager
def bfloat16(device: torch.device) -> Iterator[None]:
    with (
        torch.autocast(device.type, torch.bfloat16, cache_enabled=False),
        _CastsAsAlone() if torch._C._are_functorch_transforms_active() else nullcontext(),
    ):
        yield


class _CastsAsAlone(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.batch_norm and args[0].dtype == torch.bfloat16:
            return func(args[0].float(), *args[1:], **kwargs).bfloat16()
        # A model may switch autocast off for a layer.
        if func in _PRODUCTS and args and torch.is_autocast_enabled(args[0].device.type):
            return func(*map(_lowered, args), **{name: _lowered(value) for name, value in kwargs.items()})
        return func(*args, **kwargs)


def _lowered(value: Any) -> Any:
    return value.bfloat16() if isinstance(value, Tensor) and value.dtype == torch.float32 else value
