"""A CUDA graph's counterpart on the CPU.

A small network's step is mostly overhead: Python, autograd, vmap, views and allocation. Recording the
kernels of one step, and calling only those again on the same memory, removes all of it.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_UNREPEATABLE = (
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
)
_ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_ZEROS = (aten.zeros, aten.zeros_like, aten.new_zeros)
_COPIES = (aten.clone, aten._to_copy)


class Tape(TorchDispatchMode):
    """Records the kernels that run while it is active. `obstacle` names one that cannot be replayed."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []
        self.obstacle: str | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes longer than a small run

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if any(tag in _UNREPEATABLE for tag in func.tags):
            self.obstacle = str(func)
        elif not (func.is_view or torch.Tag.inplace_view in func.tags or func.overloadpacket in _ALLOCATIONS):
            self._record(
                func, _pinned(args), {name: _pinned(value) for name, value in kwargs.items()}, result
            )
        return result

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self.calls:
                call()

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if func._schema.is_mutable:
            self.calls.append(partial(func.op, *args, **kwargs))
            return
        outputs = _pinned(result if isinstance(result, tuple | list) else [result])
        inputs = {_memory(value) for value in args if isinstance(value, Tensor)}
        if all(isinstance(output, Tensor) and _memory(output) in inputs for output in outputs):
            return  # a view that its schema does not call one
        overload, names = _out_variant(func)
        if func.overloadpacket in _ZEROS:
            self.calls.append(outputs[0].zero_)
        elif func.overloadpacket in _COPIES:
            self.calls.append(partial(outputs[0].copy_, args[0]))
        elif len(names) == len(outputs) and not any(output is None for output in outputs):
            self.calls.append(partial(overload.op, *args, **kwargs, **dict(zip(names, outputs, strict=True))))
        else:
            self.calls.append(partial(_compute_and_copy, partial(func.op, *args, **kwargs), outputs))


def _pinned(value: Any) -> Any:
    """An alias whose shape and strides stay as they are now, and which keeps the memory alive."""
    if isinstance(value, tuple | list):
        return [_pinned(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


@cache
def _out_variant(func: Any) -> tuple[Any, list[str]]:
    """The overload that writes into given tensors, and the names of those arguments."""
    if func.overloadpacket.__name__.endswith(
        "_loss"
    ):  # these use their output as scratch space, and resize it
        return None, []
    wanted = [(argument.name, str(argument.type)) for argument in func._schema.arguments]
    for name in func.overloadpacket.overloads():
        overload = getattr(func.overloadpacket, name)
        arguments = overload._schema.arguments
        outs = [argument for argument in arguments if argument.is_out]
        same_inputs = [(a.name, str(a.type)) for a in arguments if not a.is_out] == wanted
        if outs and same_inputs and all(str(argument.type) == "Tensor" for argument in outs):
            return overload, [argument.name for argument in outs]
    return None, []


def _compute_and_copy(call: Callable[[], Any], outputs: list[Tensor | None]) -> None:
    result = call()
    for output, value in zip(outputs, result if isinstance(result, tuple | list) else [result], strict=True):
        if output is not None:
            output.copy_(value)
