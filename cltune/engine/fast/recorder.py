"""Decides, for each shape of a stack's batches, between a plain update, a new recording and a kept one."""

from functools import partial
from typing import Any

from cltune.engine.fast import seats
from cltune.engine.fast.capture import Captured
from cltune.engine.fast.compiled import Update
from cltune.engine.fast.stack import layout, leaves
from cltune.engine.fast.stack_rule import keeps_recordings
from cltune.engine.job import Capture
from cltune.engine.run import Run
from cltune.engine.update.hooks import references_of
from cltune.engine.update.step import Step
from cltune.models.network import Tensors

# Recording and checking cost about as much as this many replays save.
_WORTH_CAPTURING = 12


class Recorder:
    """For one phase of a stack. first: stands for all its `runs`. kind: the settings that its step has."""

    def __init__(self, step: Step, first: Run, runs: int, capture: Capture, lane: int, kind: Any) -> None:
        self._step, self._runs, self._capture = step, runs, capture
        self._captured: dict[Any, tuple[Tensors, Captured]] = {}
        self._seat: seats.Seat | None = None
        if capture and keeps_recordings(first.spec, first.data.sequence.benchmark.input_shape):
            task, method, tree = first.state.task, first.method, step.own_tensors()
            tensors = list(leaves(tree))
            terms = task.terms, method.terms(task.index), references_of(method, task.index)
            shape = kind, capture, terms, layout(tree), [tensor.stride() for tensor in tensors]
            self._seat = seats.take((first.device, lane), shape, tensors, task)

    @property
    def compiled(self) -> bool:
        return self._capture == Capture.COMPILED and any(own.recording for _, own in self._captured.values())

    def prepared(
        self, inputs: Tensors, parts: dict[str, int], groups: tuple[int, ...], updates: int
    ) -> tuple[Tensors, Update]:
        """The tensors to load each such batch into, which are like `inputs`, and the call to make then."""
        if not self._capture or updates < _WORTH_CAPTURING:
            return inputs, partial(self._step, inputs, parts, groups)
        shape = tuple(parts.items()), groups, layout(inputs)
        inputs, earlier = (self._seat and self._seat.recordings.get(shape)) or (inputs, None)
        update, mutable = partial(self._step, inputs, parts, groups), list(leaves(self._step.mutable()))
        captured = Captured(update, mutable, self._runs, self._capture == Capture.COMPILED, earlier)
        self._captured[shape] = inputs, captured
        return inputs, captured

    def close(self) -> None:
        """Leaves this phase's recordings to the next. The step is not to be used again."""
        if seat := self._seat:
            seat.facts = self._step.facts
            seat.recordings = {
                shape: (inputs, own.recording)
                for shape, (inputs, own) in self._captured.items()
                if own.recording
            }
            seats.leave(seat)
