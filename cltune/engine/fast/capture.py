"""Replaces an update with a CUDA graph or a traced function, once the two have been seen to agree."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from cltune.engine.fast.compiled import Update, traced
from cltune.engine.fast.traits import Traits
from cltune.spec import RunSpec
from cltune.support.notices import first_line, notice


def may_be_captured(spec: RunSpec, traits: Traits) -> bool:
    """Whether updates may be recorded. A plug-in must say that it has no state in Python, which they miss."""
    parts = (spec.method, spec.weighting)
    declared = all(getattr(part.factory, "capturable", part.plugin is None) for part in parts)
    off = os.environ.get("CLTUNE_CAPTURE", "").strip().lower() in ("off", "0", "false", "no")
    return declared and traits.capturable and not off


class Captured:
    """An update that each call makes once. The first call prepares a recording, and the second checks it.

    mutable: every tensor that the update changes. runs: the length of their leading axis, or 1.
    compiles: on a CPU, the recording goes through `torch.compile`.
    earlier: a recording of the same step on the same memory. It is checked as a new one is, so that the
        same updates are plain whatever the process has trained before.
    It holds no reference to itself, so its memory is freed as soon as its phase ends or fails.
    """

    def __init__(
        self,
        update: Update,
        mutable: list[Tensor],
        runs: int,
        compiles: bool = False,
        earlier: Update | None = None,
    ) -> None:
        self._update, self._mutable, self._runs, self._compiles = update, mutable, runs, compiles
        self._earlier = earlier
        self._record: Callable[[], Update] | None = None
        self._settled: Update | None = None

    @property
    def recording(self) -> Update | None:
        """The one that has passed its check."""
        return None if self._settled is self._update else self._settled

    def __call__(self) -> None:
        if self._settled:
            self._settled()
        elif self._record:
            self._settled, self._record = self._checked(self._record), None
        elif earlier := self._earlier:
            self._update()
            self._record = lambda: earlier
        elif _on_a_gpu(self._mutable[0]):
            self._update()  # so that cuDNN and cuBLAS set up outside the graph
            self._record = partial(_cuda_graph, self._update)
        else:
            # The check is then on other inputs than the recording's: on a CPU, code can read them unseen.
            before = self._copies()
            try:
                self._record = traced(self._update, self._compiles)
            except RuntimeError as error:
                self._restore(before)
                self._settled = self._plain(first_line(error))
                self._update()

    def _checked(self, record: Callable[[], Update]) -> Update:
        """The recording, if it agrees. The plain update comes first, as beside a graph it may not fit."""
        before = self._copies()
        self._update()
        eager = self._copies()
        try:
            replay = record()
            self._restore(before)
            replay()
            obstacle = None if self._agree(before, eager) else "its recording gave other numbers"
        except RuntimeError as error:
            obstacle = first_line(error)
        self._restore(eager)
        return self._plain(obstacle) if obstacle else replay

    def _plain(self, obstacle: str) -> Update:
        notice(f"A training step runs uncaptured, and so more slowly: {obstacle}.")
        return self._update

    def _agree(self, before: list[Tensor], eager: list[Tensor]) -> bool:
        # Read back together, as each reading makes a GPU wait.
        same = torch.stack([(a == b).all() for a, b in zip(self._mutable, eager, strict=True)]).tolist()
        return all(
            same[at] or self._close(before[at], self._mutable[at], eager[at]) for at in range(len(same))
        )

    def _close(self, before: Tensor, replayed: Tensor, eager: Tensor) -> bool:
        """Whether each run is within 1% of what the update changed: GPU kernels add in any order."""
        rows = self._runs if eager.shape[:1] == (self._runs,) else 1
        before, replayed, eager = (value.reshape(rows, -1).double() for value in (before, replayed, eager))
        change, error = (eager - before).norm(dim=1), (eager - replayed).norm(dim=1)
        return bool(((error <= 0.01 * change + 1e-7 * eager.norm(dim=1)) | ~change.isfinite()).all())

    def _copies(self) -> list[Tensor]:
        return [value.clone() for value in self._mutable]

    def _restore(self, copies: list[Tensor]) -> None:
        for value, copy in zip(self._mutable, copies, strict=True):
            value.copy_(copy)


def _on_a_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _cuda_graph(update: Update) -> Update:
    graph = torch.cuda.CUDAGraph()
    try:
        # On the lane's own stream: graphs from one stream share cuBLAS's workspace, and cannot overlap.
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()), _no_waiting():
            update()
    except RuntimeError:
        # A capture that CUDA breaks off leaves the generator believing that it goes on.
        for generator in torch.cuda.default_generators:
            generator.graphsafe_set_state(generator.clone_state())
        raise
    return graph.replay


@contextmanager
def _no_waiting() -> Iterator[None]:
    """Has torch refuse to read a value, before CUDA does: torch does not clean up after CUDA's refusal."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
