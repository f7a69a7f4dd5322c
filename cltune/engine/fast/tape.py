"""A CUDA graph's counterpart on the CPU.

A small network's step is mostly overhead: Python, autograd, vmap, views and allocation. Recording the
kernels of one step, and calling only those again on the same memory, removes all of it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from cltune.kernels import library
from cltune.kernels.program import Instruction, Program, memory_of
from cltune.kernels.translation import translated

aten = torch.ops.aten
_UNREPEATABLE = (
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
)
_ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_ZEROS = (aten.zeros, aten.zeros_like, aten.new_zeros)
_FILLS = (*_ZEROS, aten.scalar_tensor, aten.new_full)
_COPIES = (aten.clone, aten._to_copy)
_JOINS = (aten.cat, aten.stack)


@dataclass(frozen=True, eq=False)
class _Kernel:
    """A call. func: torch's, or the name of one in C. outputs: the tensors it made, so none if in place."""

    func: Any
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: list[Any]

    def tensors(self) -> Iterator[Tensor]:
        for value in (*self.args, *self.kwargs.values(), self.outputs):
            yield from (
                item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Tensor)
            )

    def translated(self, runs: int) -> list[Instruction]:
        out = next(iter(self.outputs or [self.kwargs.get("out", *self.args[:1])]))
        return translated(str(self.func).removeprefix("aten."), out, self.args, self.kwargs, runs)


class Tape(library.Recorder):
    """Records the kernels that run while it is active. `obstacle` names one that cannot be replayed."""

    def __init__(self) -> None:
        super().__init__()
        self._kernels: list[_Kernel] = []
        self._allocated: list[Tensor] = []  # kept, so that no later tensor gets the address of one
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
        elif func.overloadpacket in _ALLOCATIONS:
            self._allocated.append(_pinned(result))
        elif not (func.is_view or torch.Tag.inplace_view in func.tags):
            outputs = [] if func._schema.is_mutable else _pinned(_listed(result))
            inputs = {memory_of(value) for value in args if isinstance(value, Tensor)}
            # Some views, such as _unsafe_view, show only by their memory.
            if not outputs or not all(isinstance(o, Tensor) and memory_of(o) in inputs for o in outputs):
                named = {name: _pinned(value) for name, value in kwargs.items()}
                self._kernels.append(_Kernel(func, _pinned(args), named, outputs))
        return result

    def record(self, name: str, arguments: Sequence[library.Argument]) -> None:
        self._kernels.append(_Kernel(name, _pinned(arguments), {}, []))

    def player(self) -> Callable[[], None]:
        kernels, made = self._needed()
        _share_memory(kernels, made)
        return _replay([(_call(kernel), kernel) for kernel in kernels])

    def player_in_c(self, runs: int) -> Callable[[], None]:
        """The same with what C can do translated, which rounds in its own way. Ask for it before `player`."""
        kernels, made = self._needed()
        steps = _with_programs(_without_constants(kernels), runs)
        users = Counter(memory for step in steps for memory in _touched(step))
        lasting = {memory for kernel in kernels for memory in _touched(kernel)} - made
        private = {memory for memory, count in users.items() if count == 1} - lasting
        calls = [step.bound(private) if isinstance(step, Program) else _call(step) for step in steps]
        return _replay(list(zip(calls, steps, strict=True)))

    def _needed(self) -> tuple[list[_Kernel], set[int]]:
        """The kernels to call, and the memory that a replay is free to lay out."""
        if self.obstacle:
            raise RuntimeError(f"it calls {self.obstacle}")
        outputs = (value for kernel in self._kernels for value in kernel.outputs if isinstance(value, Tensor))
        made = {memory_of(value) for value in (*self._allocated, *outputs)}
        self._kernels = _without_joins(self._kernels, made)
        return self._kernels, made


def _replay(calls: list[tuple[Callable[[], object], object]]) -> Callable[[], None]:
    """Each call stays beside its kernel, whose tensors a call to C knows only by their addresses."""

    def replay() -> None:
        with torch.inference_mode():
            for call, _ in calls:
                call()

    return replay


def _touched(step: _Kernel | Program) -> set[int]:
    return set(step.shares) if isinstance(step, Program) else set(map(memory_of, step.tensors()))


def _without_constants(kernels: list[_Kernel]) -> list[_Kernel]:
    """A tensor that is filled with one number, and never changed, is still there from the recording."""
    written = Counter(
        memory_of(tensor)
        for kernel in kernels
        for tensor in kernel.outputs or kernel.tensors()
        if isinstance(tensor, Tensor)
    )
    return [
        kernel
        for kernel in kernels
        if not (kernel.outputs and kernel.func.overloadpacket in _FILLS)
        or written[memory_of(kernel.outputs[0])] > 1
    ]


def _with_programs(kernels: list[_Kernel], runs: int) -> list[_Kernel | Program]:
    """Joins neighbours into programs. A kernel of torch's goes ahead of one with which it shares nothing."""
    steps: list[_Kernel | Program] = []
    program = Program(runs)
    for kernel in kernels:
        instructions = kernel.translated(runs)
        for instruction in instructions:
            if not program.take(instruction):
                steps.append(program)
                (program := Program(runs)).take(instruction)
        if not instructions:
            if _touched(kernel) & _touched(program):
                steps.append(program)
                program = Program(runs)
            steps.append(kernel)
    return [*steps, program] if program.instructions else steps


def _uses(kernels: list[_Kernel]) -> tuple[dict[int, list[Tensor]], dict[int, _Kernel]]:
    """For each piece of memory, the tensors that lie in it and the last kernel that has one."""
    aliases: dict[int, list[Tensor]] = defaultdict(list)
    last_user: dict[int, _Kernel] = {}
    for kernel in kernels:
        for tensor in kernel.tensors():
            aliases[memory_of(tensor)].append(tensor)
            last_user[memory_of(tensor)] = kernel
    return aliases, last_user


def _share_memory(kernels: list[_Kernel], made: set[int]) -> None:
    """Hands the memory of a finished tensor to the next of its size, which then finds it in the cache."""
    aliases, last_user = _uses(kernels)
    spare: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    homes: dict[int, torch.UntypedStorage] = {}
    for kernel in kernels:
        used = [
            memory for memory in dict.fromkeys(map(memory_of, kernel.tensors())) if memory and memory in made
        ]
        for memory in used:
            if memory not in homes:
                size = aliases[memory][0].untyped_storage().nbytes()
                homes[memory] = spare[size].pop() if spare[size] else torch.UntypedStorage(size)
        for memory in used:
            if last_user[memory] is kernel:
                spare[homes[memory].nbytes()].append(homes[memory])
    for memory, home in homes.items():
        for alias in aliases[memory]:
            alias.set_(home, alias.storage_offset(), alias.shape, alias.stride())


def _without_joins(kernels: list[_Kernel], made: set[int]) -> list[_Kernel]:
    """Where tensors are made only to be concatenated, as gradients are, makes them in place instead."""
    aliases, last_user = _uses(kernels)

    def is_spare(join: _Kernel) -> bool:
        """Whether the parts lie end to end in the output, are whole buffers, and are not read later."""
        parts, (whole,) = join.args[0], join.outputs
        axis = (join.args[1] if join.args[1:] else 0) % whole.ndim
        return (
            whole.shape[:axis].numel() == 1
            and whole.is_contiguous()
            and len(set(map(memory_of, parts))) == len(parts)
            and all(
                memory_of(part) in made
                and last_user[memory_of(part)] is join
                and part.is_contiguous()
                and (part.nbytes, part.dtype) == (part.untyped_storage().nbytes(), whole.dtype)
                for part in parts
            )
        )

    spare = [
        kernel
        for kernel in kernels
        if kernel.outputs and kernel.func.overloadpacket in _JOINS and is_spare(kernel)
    ]
    for join in reversed(spare):  # a join's output may itself be a part of a later one
        (whole,) = join.outputs
        start = whole.storage_offset()
        for part in join.args[0]:
            for alias in aliases[memory_of(part)]:
                alias.set_(
                    whole.untyped_storage(), start + alias.storage_offset(), alias.shape, alias.stride()
                )
            start += part.numel()
    return [kernel for kernel in kernels if kernel not in spare]


def _call(kernel: _Kernel) -> Callable[[], Any]:
    func, args, outputs = kernel.func, kernel.args, kernel.outputs
    if isinstance(func, str):
        return library.bound(func, *args)
    if not outputs:
        return partial(func.op, *args, **kernel.kwargs)
    if func.overloadpacket in _ZEROS:
        return outputs[0].zero_
    if func.overloadpacket in _COPIES:
        return partial(outputs[0].copy_, args[0])
    overload, names = _out_variant(func)
    if len(names) == len(outputs) and not any(output is None for output in outputs):
        return partial(overload.op, *args, **kernel.kwargs, **dict(zip(names, outputs, strict=True)))
    return partial(_compute_and_copy, partial(func.op, *args, **kernel.kwargs), outputs)


def _pinned(value: Any) -> Any:
    """An alias whose shape and strides stay as they are now, and which keeps the memory alive."""
    if isinstance(value, tuple | list):
        return [_pinned(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


@cache
def _out_variant(func: Any) -> tuple[Any, list[str]]:
    """The overload that writes into given tensors, and the names of those arguments."""
    if func.overloadpacket.__name__.endswith("_loss"):
        return None, []  # these use their output as scratch space, and resize it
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
    for output, value in zip(outputs, _listed(call()), strict=True):
        if output is not None:
            output.copy_(value)
