"""Keeps a lane's recordings for its next step of the same shape, in any task or job.

A recording works on fixed addresses. So a later step copies its tensors there, and goes on in that memory.
Lanes run at the same time, so each needs memory, and hence a recording, of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

# The first task's shape and that of the later ones. Each recording on a GPU holds its activations.
_SHAPES_A_LANE = 2


@dataclass(eq=False)
class Seat:
    """A step's memory, and what has been recorded on it.

    facts: the attributes of its task that the method's code read, which the recordings have built in.
    recordings: by the shape of a batch, the tensors that take its inputs, and the call that replays.
    """

    lane: Any
    shape: Any
    tensors: list[Tensor]
    facts: dict[str, Any] = field(default_factory=dict)
    recordings: dict[Any, tuple[dict[str, Tensor], Callable[[], None]]] = field(default_factory=dict)


_free: list[Seat] = []


def take(lane: Any, shape: Any, tensors: list[Tensor], task: Any) -> Seat:
    """The lane's seat of that shape, with the tensors moved into it. If it has none, they become one."""
    own = [seat for seat in _free if seat.lane == lane]
    seat = next((seat for seat in own if seat.shape == shape), None)
    if seat is None:
        if len(own) >= _SHAPES_A_LANE:
            _free.remove(own[0])
        return Seat(lane, shape, tensors)
    _free.remove(seat)
    for tensor, fixed in zip(tensors, seat.tensors, strict=True):
        tensor.data = fixed.copy_(tensor)
    if any(getattr(task, name) != value for name, value in seat.facts.items()):
        seat.recordings.clear()
    return seat


def leave(seat: Seat) -> None:
    _free.append(seat)


def clear() -> None:
    _free.clear()
