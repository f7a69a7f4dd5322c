"""Gives runs that see the same inputs one first product, with their weights side by side.

oneDNN does it. On AMD's processors that is twice as fast as torch's default, for products this large.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cltune.engine.run import Run

_FEWEST_MULTIPLICATIONS = 2**22  # that repay the copies into its layout and back
_GroupsIn = Callable[[Tensor], list[int]]


def may_share(run: Run) -> bool:
    spec = run.spec
    plain = spec.train.precision == "float32" and run.traits.small and not spec.plugins
    return plain and run.device.type == "cpu" and torch.backends.mkldnn.is_available()


def sharing(first: Run, examples: int, feeds: Iterable[int]) -> tuple[int, ...]:
    """How many runs in a row have each feed, if sharing repays in batches of so many examples."""
    groups = tuple(len(list(alike)) for _, alike in groupby(feeds))
    large = first.traits.parameters * examples >= _FEWEST_MULTIPLICATIONS
    return groups if may_share(first) and large and sum(groups) >= 2 * len(groups) else ()


class SharedProducts(TorchFunctionMode):
    """While active, takes over a large `weight @ inputs` in float32, on a CPU.

    batches: a stack's inputs in training. groups: how many runs in a row have the same ones there.
    """

    def __init__(self, batches: Tensor | None = None, groups: Sequence[int] = ()) -> None:
        super().__init__()
        self._batches, self._groups = batches, list(groups)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        matrices = func is Tensor.matmul and [(a.ndim, a.dtype) for a in args] == [(2, torch.float32)] * 2
        if matrices and args[0].numel() * args[1].shape[1] >= _FEWEST_MULTIPLICATIONS:
            return _Product.apply(*args, self._groups_in)
        return func(*args, **(kwargs or {}))

    def _groups_in(self, inputs: Tensor) -> list[int]:
        """Only a view of the batches is known to be the same for a group's runs."""
        is_view = self._batches is not None and inputs.data_ptr() == self._batches.data_ptr()
        return self._groups if is_view else []


# An operator, since `torch.compile` cannot follow a tensor in oneDNN's layout.
torch.library.define("cltune::linear", "(Tensor x, Tensor weight) -> Tensor")
torch.library.register_fake("cltune::linear", lambda x, weight: x.new_empty(len(x), len(weight)))


@torch.library.impl("cltune::linear", "cpu")
def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x.contiguous().to_mkldnn(), weight.contiguous()).to_dense()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(weight: Tensor, inputs: Tensor, _: _GroupsIn) -> Tensor:
        return torch.ops.cltune.linear(weight, inputs.T)

    @staticmethod
    def setup_context(context: Any, given: tuple[Any, ...], _: Tensor) -> None:
        context.save_for_backward(*given[:2])
        context.groups_in = given[2]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        weight, inputs = context.saved_tensors
        of_inputs = weight.T @ gradient if context.needs_input_grad[1] else None
        return _Product.apply(gradient, inputs.T, context.groups_in), of_inputs, None

    @staticmethod
    def vmap(
        info: Any, axes: Any, weight: Tensor, inputs: Tensor, groups_in: _GroupsIn
    ) -> tuple[Tensor, int]:
        def side_by_side(weights: Tensor, common: Tensor) -> Tensor:
            return _Product.apply(weights.flatten(0, 1), common, groups_in).unflatten(0, weights.shape[:2])

        if axes[:2] == (0, None):
            return side_by_side(weight, inputs), 0
        if axes[:2] == (0, 0) and (sizes := groups_in(inputs)):
            groups = zip(weight.split(sizes), inputs.split(sizes), strict=True)
            return torch.cat([side_by_side(weights, alike[0]) for weights, alike in groups]), 0
        return torch.vmap(torch.matmul, axes[:2])(weight, inputs), 0
