"""Has oneDNN do the large products of scoring. On AMD's processors it is twice as fast as torch's default."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FEWEST_MULTIPLICATIONS = 2**22  # that repay the copies into its layout and back


class ThroughOneDNN(TorchFunctionMode):
    """While active, takes over `weight @ inputs` in float32, for a CPU and without gradients."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        matrices = func is Tensor.matmul and [(a.ndim, a.dtype) for a in args] == [(2, torch.float32)] * 2
        if matrices and args[0].numel() * args[1].shape[1] >= _FEWEST_MULTIPLICATIONS:
            return _Product.apply(*args)
        return func(*args, **(kwargs or {}))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(weight: Tensor, inputs: Tensor) -> Tensor:
        return F.linear(inputs.T.contiguous().to_mkldnn(), weight.contiguous()).to_dense().T

    @staticmethod
    def setup_context(*_: Any) -> None:
        """vmap requires it."""

    @staticmethod
    def vmap(info: Any, axes: Any, weight: Tensor, inputs: Tensor) -> tuple[Tensor, int]:
        """Runs that share their inputs make one product, with their weights side by side."""
        if axes == (0, None):
            return _Product.apply(weight.flatten(0, 1), inputs).unflatten(0, weight.shape[:2]), 0
        return torch.vmap(torch.matmul, axes)(weight, inputs), 0
