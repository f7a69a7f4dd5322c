"""Replaces an update with a recording of it, once the two have been seen to agree."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from cltune.engine.fast.tape import Tape
from cltune.engine.fast.traits import Traits
from cltune.kernels.library import switched_off
from cltune.spec import RunSpec
from cltune.support.notices import first_line, notice

Update = Callable[[], None]


def may_be_captured(spec: RunSpec, traits: Traits) -> bool:
    """Whether updates may be recorded. A plug-in must say that it has no state in Python, which they miss."""
    parts = (spec.method, spec.weighting)
    declared = all(getattr(part.factory, "capturable", part.plugin is None) for part in parts)
    return declared and traits.capturable and not switched_off("CLTUNE_CAPTURE")


class Captured:
    """An update that each call makes once. The first call prepares a recording, and the second checks it.

    mutable: every tensor that the update changes. runs: the length of their leading axis, or 1.
    in_c: a CPU's recording is first tried in C. Where rounding flips a ReLU, torch's kernels take over.
    It holds no reference to itself, so its memory is freed as soon as its phase ends or fails.
    """

    def __init__(self, update: Update, mutable: list[Tensor], runs: int, in_c: bool = False) -> None:
        self._update, self._mutable, self._runs, self._in_c = update, mutable, runs, in_c
        self._recorders: list[Callable[[], Update]] = []
        self._settled: Update | None = None

    def __call__(self) -> None:
        if self._settled:
            self._settled()
        elif self._recorders:
            self._settled = self._checked() or self._update
            self._recorders = []
        elif _on_a_gpu(self._mutable[0]):
            self._recorders = [_prepare_graph(self._update)]
        else:
            # The check is then on other inputs than the recording's: on a CPU, code can read them unseen.
            with Tape() as tape:
                self._update()
            self._recorders = (
                [partial(tape.player_in_c, self._runs), tape.player] if self._in_c else [tape.player]
            )

    def _checked(self) -> Update | None:
        """The first recording that agrees. The plain update comes first, as beside a graph it may not fit."""
        before = self._copies()
        self._update()
        eager = self._copies()
        for record in self._recorders:
            self._restore(before)
            try:
                (replay := record())()
                obstacle = None if self._agree(before, eager) else "its recording gave other numbers"
            except RuntimeError as error:
                obstacle = first_line(error)
            self._restore(eager)
            if not obstacle:
                return replay
        notice(f"A training step runs uncaptured, and so more slowly: {obstacle}.")
        return None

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


def _prepare_graph(update: Update) -> Callable[[], Update]:
    """Makes a plain update, so that cuDNN and cuBLAS set up outside the graph that is recorded later."""
    update()

    def record() -> Update:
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

    return record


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
