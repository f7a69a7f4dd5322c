"""Replaces an update with a recording of it, once the two have been seen to agree."""

from collections.abc import Callable

import torch
from torch import Tensor

from cltune.engine.tape import Tape
from cltune.notices import first_line, notice

Update = Callable[[], None]


class Captured:
    """Each call makes one update. The first records it, and the second checks it on new inputs.

    mutable: every tensor that the update changes. runs: the length of their leading axis, or 1.
    """

    def __init__(self, update: Update, mutable: list[Tensor], runs: int) -> None:
        self._update, self._mutable, self._runs = update, mutable, runs
        self._next: Update = self._record

    def __call__(self) -> None:
        self._next()

    def _record(self) -> None:
        self._next = self._check
        if self._mutable[0].device.type == "cuda":
            self._record_graph()
            return
        with Tape() as tape:
            self._update()
        self._replay: Update = tape.player()
        if tape.obstacle:
            self._give_up(f"it calls {tape.obstacle}")

    def _record_graph(self) -> None:
        before = self._copies()
        try:
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # lets cuDNN and cuBLAS set themselves up outside the graph
                self._update()
            torch.cuda.current_stream().wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side):
                self._update()
            self._replay = graph.replay
        except RuntimeError as error:
            self._give_up(first_line(error))
        torch.cuda.synchronize()
        self._restore(before)
        self._update()

    def _check(self) -> None:
        before, replayed = self._copies(), None
        self._next = self._replay
        try:
            self._replay()
            replayed = self._copies()
        except RuntimeError as error:
            self._give_up(first_line(error))
        self._restore(before)
        self._update()
        if replayed and not all(map(self._agree, before, replayed, self._mutable)):
            self._give_up("its recording gave other numbers")

    def _agree(self, before: Tensor, replayed: Tensor, eager: Tensor) -> bool:
        """Equal, or for each run within 1% of what the update changed: GPU kernels add in any order."""
        if torch.equal(replayed, eager):
            return True
        rows = self._runs if eager.shape[:1] == (self._runs,) else 1
        before, replayed, eager = (value.reshape(rows, -1).double() for value in (before, replayed, eager))
        change, error = (eager - before).norm(dim=1), (eager - replayed).norm(dim=1)
        return bool(((error <= 0.01 * change + 1e-7 * eager.norm(dim=1)) | ~change.isfinite()).all())

    def _give_up(self, reason: str) -> None:
        notice(f"A training step runs uncaptured, and so more slowly: {reason}.")
        self._next = self._update

    def _copies(self) -> list[Tensor]:
        return [value.clone() for value in self._mutable]

    def _restore(self, copies: list[Tensor]) -> None:
        for value, copy in zip(self._mutable, copies, strict=True):
            value.copy_(copy)
