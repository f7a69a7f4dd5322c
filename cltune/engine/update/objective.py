"""Calls a method's per-step code for a stack of runs, and checks what it returns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cltune.engine.fast.stack import check_changes, leaves, lift, overwrite
from cltune.engine.run import Run
from cltune.engine.update.hooks import hook, references_of
from cltune.errors import OptionError
from cltune.methods.base import Phase, State, Task, Terms, Update
from cltune.methods.batch import Batch
from cltune.models.dropout import KeyedDropout
from cltune.models.network import Net, Tensors

StateTensors = dict[str, Any]  # the fields of `State` that differ from run to run


def active_terms(source: str, terms: Terms, run: Run) -> Terms:
    """What `loss` or `penalty` returned, checked, and without the terms whose λ is 0."""
    task = run.state.task
    references = references_of(run.method, task.index)
    declared = [*run.method.terms(task.index), *references]
    if not isinstance(terms, Mapping):
        raise OptionError(
            "method.name", f"`{source}` must return a dict of terms, not {type(terms).__name__}."
        )
    for name, value in terms.items():
        if name not in declared:
            raise OptionError(
                "method.name",
                f"`{source}` returns {name!r} in task {task.index + 1}, whose terms are {declared}.",
            )
        if not isinstance(value, Tensor) or value.ndim:
            raise OptionError("method.name", f"the loss term {name!r} must be a scalar tensor.")
    return {name: value for name, value in terms.items() if name in task.terms or name in references}


class _NotedTask:
    """Stands for a task, and notes in `facts` what is read of it."""

    def __init__(self, task: Task, facts: dict[str, Any]) -> None:
        self._task, self._facts = task, facts

    def __getattr__(self, name: str) -> Any:
        return self._facts.setdefault(name, getattr(self._task, name))


class Objective:
    """A method's code for a stack. first: stands for all `size` runs, in what they have in common.

    facts: the attributes of the task that a built-in method has read so far.
    """

    def __init__(self, first: Run, phase: Phase, size: int) -> None:
        self._first, self._phase, self._size = first, phase, size
        self.combines = hook(first.method, "combine") is not None
        self.follows_steps = hook(first.method, "after_step") is not None
        self._has_weights = hook(first.method, "weights") is not None
        self.references = references_of(first.method, first.state.task.index)
        self.facts: dict[str, Any] = {}
        self._task: Any = first.state.task
        if not first.spec.method.plugin:
            self._task = _NotedTask(self._task, self.facts)

    def terms(self, tensors: StateTensors, inputs: Tensors, parts: dict[str, int]) -> tuple[Terms, Tensors]:
        """The loss terms, and the logits to remember. With a lookahead, the penalties are left out."""

        def of_one(tensors: StateTensors, inputs: Tensors) -> tuple[Terms, Tensors]:
            first, batch = self._first, _batch(inputs, parts)
            dropout = KeyedDropout(inputs["key"]) if "key" in inputs else None
            with self._state(tensors) as state:
                params, buffers = state.params, state.buffers
                if self._has_weights:  # the default would read the task's index for nothing
                    params, buffers = first.method.weights(state, state.task.index)
                net = Net(first.module, params, buffers, True, dropout, first.train.precision == "bf16")
                terms = active_terms("loss", first.method.loss(net, batch, state), first)
                if not self._phase.lookahead:
                    terms |= active_terms("penalty", first.method.penalty(state), first)
            if ("write" in inputs) != (batch.remembered is not None):
                raise OptionError(
                    "method.name", "Replay(logits=True) and batch.remember(logits) go together."
                )
            return terms, {} if batch.remembered is None else {"logits": batch.remembered}

        return lift(of_one, self._size)(tensors, inputs)

    def penalties(self, tensors: StateTensors) -> Terms:
        def of_one(tensors: StateTensors) -> Terms:
            with self._state(tensors) as state:
                return active_terms("penalty", self._first.method.penalty(state), self._first)

        return lift(of_one, self._size)(tensors)

    def ordered(self, terms: Terms) -> Tensor:
        """The terms as (runs, terms), without the references."""
        names = self._first.state.task.terms
        if missing := [name for name in (*names, *self.references) if name not in terms]:
            raise OptionError(
                "method.name", f"the method declares the term {missing[0]!r} but does not return it."
            )
        return torch.stack([terms[name].detach() for name in names], dim=-1)

    @torch.no_grad()
    def combined(self, tensors: StateTensors, gradients: Tensors) -> Tensor:
        def of_one(tensors: StateTensors, gradients: Tensors) -> Tensor:
            shape = next(iter(gradients.values())).shape
            with self._state(tensors) as state:
                gradient = self._first.method.combine(gradients, state)
            if getattr(gradient, "shape", None) != shape:
                raise OptionError("method.name", "`combine` must return one vector like those it is given.")
            return gradient

        return lift(of_one, self._size)(tensors, gradients)

    @torch.no_grad()
    def after_step(self, tensors: StateTensors, inputs: Tensors, parts: dict[str, int], *made: Any) -> None:
        """Calls the method's `after_step`. made: the fields of `Update` after its batch."""

        def of_one(tensors: StateTensors, inputs: Tensors, *made: Any) -> dict[str, Any]:
            with self._state(tensors) as state:
                changed = self._first.method.after_step(Update(_batch(inputs, parts), *made), state)
            check_changes("method", state.running, changed)
            return changed

        overwrite(tensors["running"], lift(of_one, self._size)(tensors, inputs, *made))

    @contextmanager
    def _state(self, tensors: StateTensors) -> Iterator[State]:
        """The state to give the method. In a stack it holds copies, so what is assigned in it is lost."""
        state = replace(self._first.state, task=self._task, **tensors)
        named = (state.params, state.buffers, state.auxiliary, state.running)
        with self._first.watch.over(
            "its state", lambda: (state.kept, [list(map(id, leaves(d))) for d in named])
        ):
            yield state


def _batch(inputs: Tensors, parts: dict[str, int]) -> Batch:
    y, rows, tasks = inputs["numbers"].unbind()
    batch = Batch(
        inputs["x"],
        y,
        dict(parts),
        inputs.get("mask"),
        rows=rows,
        tasks=tasks,
        noise=inputs.get("noise", y[:0]),
        _shares=inputs.get("shares"),
    )
    batch.views = inputs["views"].unbind() if "views" in inputs else ()
    if "recalled" in inputs and len(parts) > 1:
        replayed = {part: count for part, count in parts.items() if part != "new"}
        batch.recalled = dict(zip(replayed, inputs["recalled"].split(list(replayed.values())), strict=True))
    return batch
