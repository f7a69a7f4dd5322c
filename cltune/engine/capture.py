"""Replaces an update with a recording of it, once the two have been seen to agree."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from cltune.engine.tape import Tape
from cltune.notices import first_line, notice

Update = Callable[[], None]


class Captured:
    """Each call makes one update. The first prepares a recording, and the second checks it.

    mutable: every tensor that the update changes. runs: the length of their leading axis, or 1.
    It holds no reference to itself, so its memory is freed as soon as its phase ends or fails.
    """

    def __init__(self, update: Update, mutable: list[Tensor], runs: int) -> None:
        self._update, self._mutable, self._runs = update, mutable, runs
        self._record: Callable[[], Update] | None = None
        self._settled: Update | None = None

    def __call__(self) -> None:
        if self._settled:
            self._settled()
        elif self._record:
            self._settled = self._checked(self._record) or self._update
            self._record = None
        else:
            self._record = (_prepare_graph if self._mutable[0].is_cuda else _prepare_tape)(self._update)

    def _checked(self, record: Callable[[], Update]) -> Update | None:
        """The plain update comes first, since beside a CUDA graph's memory it would need as much again."""
        before = self._copies()
        self._update()
        eager = self._copies()
        self._restore(before)
        try:
            replay = record()
            replay()
            agreed = all(map(self._agree, before, self._mutable, eager))
            obstacle = None if agreed else "its recording gave other numbers"
        except RuntimeError as error:
            obstacle = first_line(error)
        self._restore(eager)
        if obstacle:
            notice(f"A training step runs uncaptured, and so more slowly: {obstacle}.")
        return None if obstacle else replay

    def _agree(self, before: Tensor, replayed: Tensor, eager: Tensor) -> bool:
        """Equal, or for each run within 1% of what the update changed: GPU kernels add in any order."""
        if torch.equal(replayed, eager):
            return True
        rows = self._runs if eager.shape[:1] == (self._runs,) else 1
        before, replayed, eager = (value.reshape(rows, -1).double() for value in (before, replayed, eager))
        change, error = (eager - before).norm(dim=1), (eager - replayed).norm(dim=1)
        return bool(((error <= 0.01 * change + 1e-7 * eager.norm(dim=1)) | ~change.isfinite()).all())

    def _copies(self) -> list[Tensor]:
        return [value.clone() for value in self._mutable]

    def _restore(self, copies: list[Tensor]) -> None:
        for value, copy in zip(self._mutable, copies, strict=True):
            value.copy_(copy)


def _prepare_tape(update: Update) -> Callable[[], Update]:
    """Records this update, so that the check is on other inputs: on a CPU, code can read them unseen."""
    with Tape() as tape:
        update()
    return tape.player


def _prepare_graph(update: Update) -> Callable[[], Update]:
    """Makes this update on the stream that will record, so cuDNN and cuBLAS set up outside the graph."""
    side = _side_stream(torch.cuda.current_device())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        update()
    torch.cuda.current_stream().wait_stream(side)

    def record() -> Update:
        graph = torch.cuda.CUDAGraph()
        # After a failed capture, torch's own context would leave the side stream current.
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side):
            update()
        return graph.replay

    return record


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """One for all graphs, as cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)
