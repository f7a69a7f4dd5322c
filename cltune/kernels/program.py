"""Lists of small operations on a stack's tensors, which program.c carries out in one call."""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import torch
from torch import Tensor

from cltune.kernels import library

_LAYOUT = struct.Struct("5qd20q")  # of an Instruction in program.c
_FLOAT = 4


class Operation(IntEnum):
    """In the order of program.c, which has their formulas."""

    COPY = 0
    ADD = 1
    MULTIPLY = 2
    DIVIDE = 3
    ADD_PRODUCT = 4
    LERP = 5
    ROOT = 6
    UNLESS_NEGATIVE = 7
    PRODUCT = 8
    DOTS = 9
    SUM = 10
    LOG_SOFTMAX = 11
    LOG_SOFTMAX_GRADIENT = 12


class Operand:
    """Float32 values in `tensor`'s memory. sizes: blocks, rows, columns. strides: of runs, and of those."""

    def __init__(self, tensor: Tensor, sizes: Sequence[int], strides: Sequence[int]) -> None:
        self.tensor, self.sizes, self.strides = tensor, sizes, strides
        self.memory, self.start = memory_of(tensor), int(tensor.storage_offset())
        self.stop = self.start + 1 + sum((n - 1) * step for n, step in zip(sizes, strides[1:], strict=True))


@dataclass(frozen=True)
class Instruction:
    """operands: the result first. depth: the length of the axis that it sums over."""

    operation: Operation
    operands: list[Operand]
    factor: float = 1.0
    depth: int = 0


@dataclass
class Program:
    """Instructions that may all be carried out for one run, and then all for the next.

    shares: by piece of memory, the run stride of each use and the values of the first run.
    """

    runs: int
    instructions: list[Instruction] = field(default_factory=list)
    shares: dict[int, tuple[set[int], int, int]] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)

    def take(self, instruction: Instruction) -> bool:
        """Adds it, unless one run could then meet a value that another writes."""
        shares, target = dict[int, tuple[set[int], int, int]](), instruction.operands[0].memory
        for own in instruction.operands:
            known = shares.get(own.memory) or self.shares.get(own.memory) or (set(), own.start, own.stop)
            strides, start, stop = (
                known[0] | {own.strides[0]},
                min(known[1], own.start),
                max(known[2], own.stop),
            )
            shares[own.memory] = strides, start, stop
            apart = self.runs == 1 or (len(strides) == 1 and stop - start <= own.strides[0])
            if self.instructions and not apart and (own.memory == target or own.memory in self.written):
                return False
        self.instructions.append(instruction)
        self.shares |= shares
        self.written.add(target)
        return True

    def bound(self, private: Collection[int]) -> Callable[[], object]:
        """Its call. private: memory that nothing else reads, for which all runs use one small piece."""
        homes, code = self._homes(self.written.intersection(private)), bytearray()
        for instruction in self.instructions:
            fields: list[int] = []
            for own in instruction.operands:
                if own.memory in homes:
                    offset = own.start - self.shares[own.memory][1]
                    fields += [homes[own.memory].data_ptr() + _FLOAT * offset, 0, *own.strides[1:]]
                else:
                    fields += [own.memory + _FLOAT * own.start, *own.strides]
            head = (
                instruction.operation,
                *instruction.operands[0].sizes,
                instruction.depth,
                instruction.factor,
            )
            code += _LAYOUT.pack(*head, *fields, *[0] * (20 - len(fields)))
        table = torch.frombuffer(code, dtype=torch.int64)
        call = library.bound("run_program", table, len(self.instructions), self.runs)
        vars(call)["kept"] = self, homes, table  # C knows these only by their addresses
        return call

    def _homes(self, private: set[int]) -> dict[int, Tensor]:
        """A finished piece goes to the next of its size, which then finds it in the cache."""
        last_user = {
            own.memory: instruction for instruction in self.instructions for own in instruction.operands
        }
        homes, spare = dict[int, Tensor](), defaultdict[int, list[Tensor]](list)
        for instruction in self.instructions:
            used = [memory for memory in {own.memory: 0 for own in instruction.operands} if memory in private]
            for memory in (memory for memory in used if memory not in homes):
                size = self.shares[memory][2] - self.shares[memory][1]
                homes[memory] = spare[size].pop() if spare[size] else torch.empty(size, dtype=torch.float32)
            for memory in (memory for memory in used if last_user[memory] is instruction):
                spare[len(homes[memory])].append(homes[memory])
        return homes


def memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
