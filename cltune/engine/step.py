"""One update of a stack of runs.

It reads its inputs from fixed tensors, writes all its results in place and never looks at a value,
so that it can be captured and replayed.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cltune.engine.optim import Optimizer
from cltune.engine.run import Run
from cltune.engine.stack import Flat, lift, stack, unstack
from cltune.engine.weights import LossWeights
from cltune.errors import OptionError
from cltune.methods.base import Phase, State, Terms
from cltune.methods.batch import Batch
from cltune.models.dropout import KeyedDropout
from cltune.models.network import HEAD, Net, Tensors
from cltune.spec import Train


def active_terms(source: str, terms: Terms, run: Run) -> Terms:
    """What `loss` or `penalty` returned, checked, and without the terms whose λ is 0."""
    declared = list(run.method.terms(run.state.task.index))
    if not isinstance(terms, Mapping):
        raise OptionError(
            "method.name", f"`{source}` must return a dict of terms, not {type(terms).__name__}."
        )
    for name, value in terms.items():
        if name not in declared:
            task = run.state.task.index + 1
            raise OptionError(
                "method.name", f"`{source}` returns {name!r} in task {task}, whose terms are {declared}."
            )
        if not isinstance(value, Tensor) or value.ndim:
            raise OptionError("method.name", f"the loss term {name!r} must be a scalar tensor.")
    return {name: value for name, value in terms.items() if name in run.state.task.terms}


class Step:
    """Works on copies, so the runs are unharmed if it fails. `write_back` hands the result over.

    sums: the losses and the weights, (2, runs, terms), added up since it was last zeroed.
    """

    def __init__(self, runs: Sequence[Run], phases: Sequence[Phase]) -> None:
        self._runs, self._phases, self._first, self._phase = runs, phases, runs[0], phases[0]
        first = self._first
        self._model = Flat([run.state.params for run in runs])
        rates = [self._model.values.new_tensor([self._phase.lr or run.train.lr]) for run in runs]
        self._initial_lr, lr = stack(rates), stack(rates)
        self._optimizer = Optimizer(
            self._model.values, lr, first.train, self._decay(), self._trainable(phases)
        )
        self.weights = LossWeights(runs, lr)
        self.kept = stack([run.state.kept for run in runs], copy=False)
        self._tensors: dict[str, Any] = {
            "params": self._model.variables(self._model.values),
            "buffers": stack([run.state.buffers for run in runs]),
            "kept": self.kept,
            "lr": lr[..., 0],
            "auxiliary": {},
        }
        self._auxiliary: tuple[Flat, Optimizer] | None = None
        if self._phase.auxiliary:
            flat = Flat([phase.auxiliary for phase in phases])
            rate = torch.full_like(lr, self._phase.auxiliary_lr)
            self._auxiliary = flat, Optimizer(flat.values, rate, Train(optimizer="adam"))
            self._tensors["auxiliary"] = flat.variables(flat.values)
        self._floating = {
            k: value for k, value in self._tensors["buffers"].items() if value.is_floating_point()
        }
        self._averages = {ema: self._average(ema) for ema in first.emas}
        self._logits = stack([self._remembered(run) for run in runs])
        self.sums = torch.zeros_like(self.weights.current).expand(2, *self.weights.current.shape).clone()

    def __call__(self, inputs: Tensors, parts: dict[str, int]) -> None:
        def data_terms(tensors: dict[str, Any], inputs: Tensors) -> tuple[Terms, Tensors]:
            with self._state(tensors) as state:
                return self._data_terms(state, inputs, parts)

        size, weights = len(self._runs), self.weights
        if "read" in inputs:
            inputs = inputs | {"recalled": self._logits.gather(-2, self._slots(inputs["read"]))}
        terms, stored = lift(data_terms, size)(self._tensors, inputs)
        params = self._tensors["params"]
        gradients = self._gradients(terms, [*params.values(), *self._tensors["auxiliary"].values()])
        gradient = self._model.joined(gradients[: len(params)])
        if self._phase.lookahead:
            ahead = self._model.variables(self._optimizer.preview(weights.limit(gradient)))
            penalties = lift(self._penalty_terms, size)(self._tensors | {"params": ahead})
            gradient += self._model.joined(self._gradients(penalties, list(ahead.values())))
            terms |= penalties
        losses = self._ordered(terms)
        self._optimizer.step(weights.limit(gradient))
        if self._auxiliary:
            self._auxiliary[1].step(self._auxiliary[0].joined(gradients[len(params) :]))
        if stored:
            self._logits.scatter_(-2, self._slots(inputs["write"]), stored["logits"])
        for ema, average in self._averages.items():
            average["params"].lerp_(self._model.values, 1 - ema)
            if self._floating:
                torch._foreach_lerp_(
                    list(average["buffers"].values()), list(self._floating.values()), 1 - ema
                )
        self.sums[0].add_(losses)
        self.sums[1].add_(weights.current)
        weights.update(losses)

    def scale_rate(self, factor: float) -> None:
        torch.mul(self._initial_lr, factor, out=self._optimizer.lr)

    def mutable(self) -> dict[str, Any]:
        """Everything that an update changes, each with the stack's leading axis first if it has one."""
        optimizers = [self._optimizer, *([self._auxiliary[1]] if self._auxiliary else [])]
        return {
            "optimizers": {place: {"values": o.values} | o.state for place, o in enumerate(optimizers)},
            "buffers": self._tensors["buffers"],
            "averages": self._averages,
            "weights": self.weights.mutable(),
            "logits": self._logits[..., 1:, :],
            "sums": dict(enumerate(self.sums)),
        }

    def unstacked(self, position: int) -> tuple[State, dict[str, dict[str, Tensors]]]:
        """Copies of one run's state and averages."""
        averages = {
            str(ema): average | {"params": self._model.views(average["params"])}
            for ema, average in self._averages.items()
        }
        tensors = {"params": self._model.views(self._model.values), "buffers": self._tensors["buffers"]}
        tensors["auxiliary"] = self._auxiliary[0].views(self._auxiliary[0].values) if self._auxiliary else {}
        state = replace(self._runs[position].state, **unstack(tensors, position, len(self._runs)))
        return state, unstack(averages, position, len(self._runs))

    def write_back(self) -> None:
        self._logits[..., 0, :] = 0  # the row of discarded writes, whose winner a GPU picks at random
        for position, run in enumerate(self._runs):
            state, run.averages = self.unstacked(position)
            run.state.params, run.state.buffers = state.params, state.buffers
            run.state.auxiliary = self._phases[position].auxiliary
            for name, value in state.auxiliary.items():
                run.state.auxiliary[name].detach().copy_(value)
            run.logits = unstack(self._logits, position, len(self._runs))
            run.s = unstack(self.weights.s, position, len(self._runs))

    def _data_terms(self, state: State, inputs: Tensors, parts: dict[str, int]) -> tuple[Terms, Tensors]:
        first = self._first
        batch = Batch(inputs["x"], inputs["y"], dict(parts), inputs.get("mask"))
        if "recalled" in inputs and len(parts) > 1:
            replayed = {part: count for part, count in parts.items() if part != "new"}
            batch.recalled = dict(
                zip(replayed, inputs["recalled"].split(list(replayed.values())), strict=True)
            )
        dropout = KeyedDropout(inputs["key"]) if "key" in inputs else None
        params, buffers = first.method.weights(state, state.task.index)
        net = Net(first.module, params, buffers, True, dropout, first.train.precision == "bf16")
        terms = active_terms("loss", first.method.loss(net, batch, state), first)
        if not self._phase.lookahead:
            terms |= active_terms("penalty", first.method.penalty(state), first)
        if ("write" in inputs) != (batch.remembered is not None):
            raise OptionError("method.name", "Replay(logits=True) and batch.remember(logits) go together.")
        return terms, {} if batch.remembered is None else {"logits": batch.remembered}

    def _penalty_terms(self, tensors: dict[str, Any]) -> Terms:
        with self._state(tensors) as state:
            return active_terms("penalty", self._first.method.penalty(state), self._first)

    @contextmanager
    def _state(self, tensors: dict[str, Any]) -> Iterator[State]:
        """In a stack it holds copies, so whatever is written to it would be lost."""
        state = replace(self._first.state, **tensors)
        named = (state.params, state.buffers, state.auxiliary)
        with self._first.watch.over(
            "its state", lambda: (state.kept, [list(map(id, d.values())) for d in named])
        ):
            yield state

    def _ordered(self, terms: Terms) -> Tensor:
        names = self._first.state.task.terms
        if missing := [name for name in names if name not in terms]:
            raise OptionError(
                "method.name", f"the method declares the term {missing[0]!r} but does not return it."
            )
        return torch.stack([terms[name].detach() for name in names], dim=-1)

    def _gradients(self, terms: Terms, variables: list[Tensor]) -> list[Tensor]:
        """Of Σ weight · term. Runs share no variable, so each gets its own gradient alone."""
        weights = dict(zip(self._first.state.task.terms, self.weights.current.unbind(-1), strict=True))
        names = [name for name, value in terms.items() if value.requires_grad]
        outputs, scales = [terms[name] for name in names], [weights[name] for name in names]
        # Old versions of torch give an unused variable zeros that require a gradient themselves.
        found = torch.autograd.grad(outputs, variables, scales, materialize_grads=True)
        return [gradient.detach() if gradient.requires_grad else gradient for gradient in found]

    def _slots(self, slots: Tensor) -> Tensor:
        return slots[..., None].expand(*slots.shape, self._logits.shape[-1])

    def _remembered(self, run: Run) -> Tensor:
        replay, sequence = self._phase.replay, run.data.sequence
        if len(run.logits) > 1:
            return run.logits
        slots = min(replay.capacity, len(sequence.train.index)) if replay and replay.logits else 0
        return run.logits.new_zeros(slots + 1, sequence.outputs)

    def _average(self, ema: float) -> dict[str, Any]:
        states = [run.averaged(ema, run.state, run.averages) for run in self._runs]
        buffers = [{name: state.buffers[name] for name in self._floating} for state in states]
        return {
            "params": self._model.joined_from([state.params for state in states]),
            "buffers": stack(buffers),
        }

    def _trainable(self, phases: Sequence[Phase]) -> Tensor | None:
        if not self._phase.trainable:
            return None
        free = {
            name: torch.ones_like(value, dtype=torch.bool) for name, value in self._first.state.params.items()
        }
        return self._model.joined_from([free | phase.trainable for phase in phases]).to(self._first.dtype)

    def _decay(self) -> Tensor | None:
        """Other tasks' heads do not decay: with no gradient to oppose it, Adam would erase them."""
        first = self._first
        if not first.train.weight_decay:
            return None
        decay = {
            name: torch.full_like(value, first.train.weight_decay)
            for name, value in first.state.params.items()
        }
        for name in decay.keys() & HEAD if not self._phase.all_tasks else ():
            decay[name].zero_()[first.state.task.outputs] = first.train.weight_decay
        return self._model.joined_from([decay])
