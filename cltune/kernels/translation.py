"""torch's commonest operations as instructions of program.py.

Each rule is given the tensor to write and torch's own arguments. A tensor's leading axis holds the runs.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from cltune.kernels.program import Instruction, Operand, Operation

# The multiplications of one matrix product, above which torch's is as fast.
_LARGEST_PRODUCT = 2**19
_MOST_BYTES = 2**31  # C gathers values by offsets of 32 bits
# From this length, rows are multiplied with rows as they lie, which saves transposing one side.
_LONG_ROWS = 64
# What a rule yields: an operation, its tensors with the result first, and its factor.
_Steps = Iterator[tuple[Operation, Sequence[Tensor | float], float]]


class _Untranslatable(Exception):
    """An operation that is left to torch."""


def translated(
    name: str, out: Tensor, args: Sequence[Any], kwargs: dict[str, Any], runs: int
) -> list[Instruction]:
    """name: as in "add_.Tensor". It is empty for what C does not do."""
    with contextlib.suppress(_Untranslatable):
        if rule := _RULES.get(name.replace("_.", ".")):
            return [_instruction(*step, runs) for step in rule(out, *args, **kwargs)]
    return []


def _instruction(
    operation: Operation, given: Sequence[Tensor | float], factor: float, runs: int
) -> Instruction:
    tensors = [t if isinstance(t, Tensor) else torch.tensor(t, dtype=torch.float32) for t in given]
    if any(
        t.dtype != torch.float32 or not t.numel() or t.untyped_storage().nbytes() > _MOST_BYTES
        for t in tensors
    ):
        raise _Untranslatable
    if operation < Operation.PRODUCT:
        return Instruction(operation, _value_by_value(tensors, runs), factor)
    operands = []
    for tensor in tensors:  # each is (runs × blocks, rows, columns)
        (count, *sizes), (step, *strides) = tensor.shape, tensor.stride()
        if count % runs:
            raise _Untranslatable
        operands.append(Operand(tensor, (count // runs, *sizes), (step * count // runs, step, *strides)))
    any_layout = operands[1] if operation == Operation.PRODUCT else None
    if any(own.strides[-1] != 1 < own.sizes[-1] for own in operands if own is not any_layout):
        raise _Untranslatable
    return Instruction(operation, operands, factor, operands[1].sizes[1 if operation == Operation.SUM else 2])


def _value_by_value(tensors: Sequence[Tensor], runs: int) -> list[Operand]:
    """Broadcasts them to the first, and merges axes until three are left beside that of the runs."""
    shape = tensors[0].shape
    strides = zip(*(tensor.expand(shape).stride() for tensor in tensors), strict=True)
    (count, steps), *others = list(zip(shape, strides, strict=True)) or [(1, (0,) * len(tensors))]
    if count % runs:
        raise _Untranslatable
    axes: list[tuple[int, tuple[int, ...]]] = []  # from the result's smallest stride outwards
    for size, own in sorted([(count // runs, steps), *others], key=lambda axis: axis[1][0]):
        if axes and own == tuple(axes[-1][0] * stride for stride in axes[-1][1]):
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        elif size > 1:
            axes.append((size, own))
    unit = (1, (0,) * len(tensors))
    axes = axes if axes and axes[0][1][0] == 1 else [unit, *axes]
    if len(axes) > 3:
        raise _Untranslatable
    sizes, inner = zip(*reversed([*axes, unit, unit][:3]), strict=True)
    return [
        Operand(tensor, sizes, (step * count // runs, *own))
        for tensor, step, own in zip(tensors, steps, zip(*inner, strict=True), strict=True)
    ]


def _plain(operation: Operation) -> Callable[..., _Steps]:
    return lambda result, *inputs, **_: iter([(operation, (result, *inputs), 1.0)])


def _copy(out: Tensor, source: Tensor | float, *_: Any, **__: Any) -> _Steps:
    yield Operation.COPY, (out, source), 1.0


def _add(out: Tensor, a: Tensor | float, b: Tensor | float, alpha: float = 1, sign: int = 1) -> _Steps:
    yield Operation.ADD, (out, a, b), sign * alpha


def _add_product(out: Tensor, a: Tensor, b: Tensor, c: Tensor, value: float = 1) -> _Steps:
    yield Operation.ADD_PRODUCT, (out, a, b, c), value


def _lerp(out: Tensor, a: Tensor, b: Tensor, weight: float) -> _Steps:
    yield Operation.LERP, (out, a, b), weight


def _where_positive(out: Tensor, values: Tensor, signs: Tensor, threshold: float) -> _Steps:
    if threshold:
        raise _Untranslatable
    yield Operation.UNLESS_NEGATIVE, (out, values, signs), 1.0


def _joined(out: Tensor, parts: list[Tensor], dim: int = 0) -> _Steps:
    if any(part.ndim != out.ndim for part in parts):  # torch allows an empty vector among them
        raise _Untranslatable
    for place, part in zip(out.split([part.shape[dim] for part in parts], dim), parts, strict=True):
        yield from _copy(place, part)


def _stacked(out: Tensor, parts: list[Tensor], dim: int = 0) -> _Steps:
    return _joined(out, [part.unsqueeze(dim) for part in parts], dim)


def _padded(out: Tensor, source: Tensor, pad: list[int], value: float = 0) -> _Steps:
    if len(pad) != 2 or pad[0]:
        raise _Untranslatable
    kept = min(out.shape[-1], source.shape[-1])
    yield from _copy(out[..., :kept], source[..., :kept])
    yield from _copy(out[..., kept:], value) if pad[1] > 0 else ()


def _unselected(out: Tensor, gradient: Tensor, sizes: list[int], dim: int, index: int) -> _Steps:
    yield from _copy(out, 0.0) if sizes[dim] > 1 else ()
    yield from _copy(out.select(dim, index), gradient)


def _product(out: Tensor, a: Tensor, b: Tensor) -> _Steps:
    out, a, b = (own if own.ndim == 3 else own[None] for own in (out, a, b))
    if prod(a.shape[1:]) * b.shape[2] > _LARGEST_PRODUCT:
        raise _Untranslatable
    if a.shape[2] >= _LONG_ROWS and all(own[0].is_contiguous() for own in (out, a, b.mT)):
        yield Operation.DOTS, (out, a, b.mT), 1.0
        return
    if b.stride(2) != 1 < b.shape[2]:
        yield from _copy(rows := b.new_empty(b.shape), b)
        b = rows
    yield Operation.PRODUCT, (out, a, b), 1.0


def _with_bias(out: Tensor, bias: Tensor, a: Tensor, b: Tensor, **factors: float) -> _Steps:
    if factors:
        raise _Untranslatable
    yield from _product(out, a, b)
    yield from _add(out, out, bias)


def _summed(
    out: Tensor, values: Tensor, dims: list[int] | None = None, *_: Any, mean: bool = False, **__: Any
) -> _Steps:
    axes = sorted(dim % max(values.ndim, 1) for dim in dims or range(values.ndim))
    if not axes or axes[-1] - axes[0] >= len(axes):
        raise _Untranslatable
    before, after = prod(values.shape[: axes[0]]), prod(values.shape[axes[-1] + 1 :])
    depth = prod(values.shape[axis] for axis in axes)
    yield (
        Operation.SUM,
        (_viewed(out, before, 1, after), _viewed(values, before, depth, after)),
        depth if mean else 1,
    )


def _by_rows(operation: Operation, out: Tensor, *args: Any) -> _Steps:
    *tensors, dim, _ = out, *args
    if not out.ndim or dim % out.ndim != out.ndim - 1:
        raise _Untranslatable
    shape = len(out) if out.ndim > 1 else 1, prod(out.shape[1:-1]), out.shape[-1]
    yield operation, [_viewed(tensor, *shape) for tensor in tensors], 1.0


def _viewed(tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.view(shape)
    except RuntimeError:  # its strides allow no such view
        raise _Untranslatable from None


_SHARED_RULES: dict[str, Callable[..., _Steps]] = {
    "clone.default": _copy,
    "copy.default": lambda out, _, source, *__: _copy(out, source),
    "zeros.default zeros_like.default new_zeros.default": lambda out, *_, **__: _copy(out, 0.0),
    "add.Tensor add.Scalar": _add,
    "sub.Tensor sub.Scalar": partial(_add, sign=-1),
    "rsub.Scalar": lambda out, a, b, alpha=1: _add(out, b, a, -alpha),
    "neg.default": lambda out, a: _plain(Operation.MULTIPLY)(out, a, -1.0),
    "mul.Tensor mul.Scalar": _plain(Operation.MULTIPLY),
    "div.Tensor div.Scalar div.out": _plain(Operation.DIVIDE),
    "sqrt.default": _plain(Operation.ROOT),
    "addcmul.default": _add_product,
    "lerp.Scalar": _lerp,
    "relu.default": lambda out, a: _where_positive(out, a, a, 0),
    "threshold_backward.default": _where_positive,
    "cat.default": _joined,
    "stack.default": _stacked,
    "constant_pad_nd.default": _padded,
    "select_backward.default": _unselected,
    "mm.default bmm.default": _product,
    "addmm.default": _with_bias,
    "sum.default sum.dim_IntList": _summed,
    "mean.default mean.dim": partial(_summed, mean=True),
    "_log_softmax.default": partial(_by_rows, Operation.LOG_SOFTMAX),
    "_log_softmax_backward_data.default": partial(_by_rows, Operation.LOG_SOFTMAX_GRADIENT),
}
_RULES = {name: rule for names, rule in _SHARED_RULES.items() for name in names.split()}
