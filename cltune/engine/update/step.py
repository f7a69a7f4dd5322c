"""One update of a stack of runs.

It reads its inputs from fixed tensors, writes all its results in place and never looks at a value,
so that it can be captured and replayed.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cltune.engine.fast.products import SharedProducts
from cltune.engine.fast.stack import Flat, stack, tree_map, unstack
from cltune.engine.run import Run
from cltune.engine.update.objective import Objective
from cltune.engine.update.optim import Optimizer
from cltune.engine.update.weights import LossWeights
from cltune.methods.base import Phase, State, Terms
from cltune.models.network import HEAD, Tensors
from cltune.spec import Train

# The model's gradient, those of the auxiliary tensors, the losses, and each term's own gradient.
_Gradients = tuple[Tensor, list[Tensor], Tensor, Tensors]


class Result(NamedTuple):
    """Copies of what the updates have made of one run. weighted: what its weighting has learned."""

    state: State
    averages: dict[str, dict[str, Tensors]]
    logits: Tensor
    weighted: dict[str, Any]


class Step:
    """An update, made on copies so that a failure leaves the runs unharmed. `hand_over` gives it to them.

    sums: the losses and the weights, (2, runs, terms), added up since it was last zeroed.
    facts: what the method's code has read of its task. Other tasks with those values get the same update.
    """

    def __init__(self, runs: Sequence[Run], phases: Sequence[Phase]) -> None:
        self._runs, self._phases, self._first, self._phase = runs, phases, runs[0], phases[0]
        first = self._first
        self._model = Flat([run.state.params for run in runs])
        rates = [self._model.values.new_tensor([self._phase.lr or run.train.lr]) for run in runs]
        self._initial_lr, lr = stack(rates), stack(rates)
        self._optimizer = Optimizer(
            self._model.values, lr, first.train, self._decay(), self._trainable(phases), self._factors()
        )
        self._objective = Objective(first, self._phase, len(runs))
        self.facts = self._objective.facts
        self.kept = stack([run.state.kept for run in runs], copy=False)
        self._tensors: dict[str, Any] = {
            "buffers": stack([run.state.buffers for run in runs]),
            "kept": self.kept,
            "running": stack([run.state.running for run in runs]),
            "lr": lr[..., 0],
            "auxiliary": {},
        }
        self._auxiliary: tuple[Flat, Optimizer] | None = None
        if self._phase.auxiliary:
            flat = Flat([phase.auxiliary for phase in phases])
            rate = torch.full_like(lr, self._phase.auxiliary_lr)
            self._auxiliary = flat, Optimizer(flat.values, rate, Train(optimizer="adam"))
        self.weights = LossWeights(runs, lr, self._curvature)
        wanted = {"noise": self._phase.noise, "weighting noise": self.weights.noise}
        self.noise = {name: count for name, count in wanted.items() if count}
        self._floating = {
            k: value for k, value in self._tensors["buffers"].items() if value.is_floating_point()
        }
        self._averages = {ema: self._average(ema) for ema in sorted({e for run in runs for e in run.emas})}
        self._logits = stack([self._remembered(run) for run in runs])
        self.sums = torch.zeros_like(self.weights.current).expand(2, *self.weights.current.shape).clone()

    def __call__(self, inputs: Tensors, parts: dict[str, int], groups: tuple[int, ...] = ()) -> None:
        """groups: if given, how many runs in a row have the same inputs, and share their first product."""
        objective, weights = self._objective, self.weights
        # Made anew each time, as a compiler copies inputs that overlap one which it writes to.
        self._tensors["params"] = self._model.variables(self._model.values)
        if self._auxiliary:
            self._tensors["auxiliary"] = self._auxiliary[0].variables(self._auxiliary[0].values)
        if "read" in inputs:
            inputs = inputs | {"recalled": self._logits.gather(-2, self._slots(inputs["read"]))}
        with SharedProducts(inputs["x"], groups) if groups else nullcontext():
            terms, stored = objective.terms(self._tensors, inputs, parts)
        apart = (
            objective.combines
            or weights.needs_gram
            or self._first.method.needs_gradients
            or bool((weights.reweighs or weights.noise) and self._phase.lookahead)
        )
        gradients = self._gradients_apart if apart else self._gradients_together
        gradient, auxiliary, losses, each = gradients(terms, inputs.get("weighting noise"))
        gradient = weights.direction(gradient, losses)
        before = self._model.values.clone() if objective.follows_steps else None
        self._optimizer.step(gradient)
        if self._auxiliary:
            self._auxiliary[1].step(self._auxiliary[0].joined(auxiliary))
        losses_after = self._losses_again(inputs, parts) if weights.needs_losses_after else None
        if before is not None:
            named = dict(zip(self._first.state.task.terms, losses.unbind(-1), strict=True))
            change = self._model.values - before
            objective.after_step(self._tensors, inputs, parts, named, gradient, change, each)
        if stored:
            self._logits.scatter_(-2, self._slots(inputs["write"]), stored["logits"])
        for ema, average in self._averages.items():
            average["params"].lerp_(self._model.values, 1 - ema)
            if self._floating:
                follow = get_ema_multi_avg_fn(ema)
                follow(list(average["buffers"].values()), list(self._floating.values()), None)
        self.sums[0].add_(losses)
        self.sums[1].add_(weights.current)
        weights.update(losses, losses_after)

    def scale_rate(self, factor: float) -> None:
        torch.mul(self._initial_lr, factor, out=self._optimizer.lr)

    def mutable(self) -> dict[str, Any]:
        """Everything that an update changes, each with the stack's leading axis first if it has one."""
        optimizers = [self._optimizer, *([self._auxiliary[1]] if self._auxiliary else [])]
        return {
            "optimizers": {place: {"values": o.values} | o.state for place, o in enumerate(optimizers)},
            "buffers": self._tensors["buffers"],
            "running": self._tensors["running"],
            "averages": self._averages,
            "weights": self.weights.mutable(),
            "logits": self._logits[..., 1:, :],
            "sums": dict(enumerate(self.sums)),
        }

    def own_tensors(self) -> dict[str, Any]:
        """Every tensor that an update may read or write. From here on, none is shared with a run."""
        self._tensors["kept"] = self.kept = tree_map(torch.clone, self.kept)
        return _tensors_in(self)

    def result(self, position: int) -> Result:
        run, own = self._runs[position], partial(unstack, position=position, size=len(self._runs))
        tensors = {name: self._tensors[name] for name in ("buffers", "running")}
        tensors["params"] = self._model.views(self._model.values)
        tensors["auxiliary"] = self._auxiliary[0].views(self._auxiliary[0].values) if self._auxiliary else {}
        averages = {
            str(ema): self._averages[ema] | {"params": self._model.views(self._averages[ema]["params"])}
            for ema in run.emas
        }
        state = replace(run.state, **own(tensors))
        return Result(state, own(averages), own(self._logits), own(self.weights.learned))

    def hand_over(self, position: int, result: Result) -> None:
        run, state = self._runs[position], result.state
        run.state.params, run.state.buffers, run.state.running = state.params, state.buffers, state.running
        run.state.auxiliary = self._phases[position].auxiliary
        for name, value in state.auxiliary.items():
            run.state.auxiliary[name].detach().copy_(value)
        run.averages, run.logits, run.weighted = result.averages, result.logits, result.weighted
        run.logits[0] = 0  # the row of discarded writes, whose winner a GPU picks at random

    def _gradients_together(self, terms: Terms, noise: Tensor | None) -> _Gradients:
        """The gradients from one backward pass, which gives no term's own."""
        params, weights = list(self._tensors["params"].values()), self.weights
        if weights.reweighs or noise is not None:
            weights.reweigh(self._objective.ordered(terms), noise)
        found = _gradients(terms, weights.by_term(), [*params, *self._tensors["auxiliary"].values()])
        gradient = self._model.joined(found[: len(params)])
        if self._phase.lookahead:
            penalties, ahead = self._ahead(gradient)
            gradient += self._model.joined(_gradients(penalties, weights.by_term(), ahead))
            terms = terms | penalties
        return gradient, found[len(params) :], self._objective.ordered(terms), {}

    def _gradients_apart(self, terms: Terms, noise: Tensor | None) -> _Gradients:
        """The same from a pass for each term. A lookahead goes by the weights before they are revised."""
        objective, weights, names = self._objective, self.weights, self._first.state.task.terms
        each = self._each(terms, list(self._tensors["params"].values()))

        def weighted() -> Tensors:
            return {
                name: each[name] * weight[..., None]
                for name, weight in weights.by_term().items()
                if name in each
            }

        penalties: Terms = {}
        if self._phase.lookahead:
            penalties, ahead = self._ahead(torch.stack(list(weighted().values())).sum(0))
            each |= self._each(penalties, ahead)
        losses, gram = objective.ordered(terms | penalties), None
        if weights.needs_gram:
            rows = torch.stack([each[name] for name in names], dim=-2)
            gram = rows @ rows.mT
        weights.reweigh(losses, noise, gram)
        others = list(self._tensors["auxiliary"].values())
        auxiliary = _gradients(terms, weights.by_term(), others) if others else []
        if objective.combines:
            return objective.combined(self._tensors, each | weighted()), auxiliary, losses, each
        return torch.stack(list(weighted().values())).sum(0), auxiliary, losses, each

    def _each(self, terms: Terms, variables: list[Tensor]) -> Tensors:
        """Each term's own gradient, with zeros where a parameter may not change."""
        one, mask, each = torch.ones_like(self._tensors["lr"]), self._optimizer.trainable, {}
        for name, value in terms.items():
            found = self._model.joined(_gradients({name: value}, {name: one}, variables, again=True))
            each[name] = found if mask is None else found * mask
        return each

    def _curvature(self) -> Tensors:
        """The penalties' curvature, from gradients along two directions, which agree if it is diagonal."""

        def slopes(shift: Tensor | float) -> Tensors:
            params = self._model.variables(self._model.values + shift)
            return self._each(
                self._objective.penalties(self._tensors | {"params": params}), [*params.values()]
            )

        values = self._model.values
        uneven = torch.arange(values.shape[-1], device=values.device).to(values.dtype).sin()
        here, along_ones, along_uneven = slopes(0.0), slopes(1.0), slopes(uneven)
        found = {}
        for name, slope in here.items():
            diagonal = along_ones[name] - slope
            error = (along_uneven[name] - slope - diagonal * uneven).abs().sum(-1, keepdim=True)
            found[name] = torch.where(error <= 1e-3 * diagonal.abs().sum(-1, keepdim=True), diagonal, 0)
        return found

    def _ahead(self, gradient: Tensor) -> tuple[Terms, list[Tensor]]:
        ahead = self._model.variables(self._optimizer.preview(self.weights.limit(gradient)))
        return self._objective.penalties(self._tensors | {"params": ahead}), list(ahead.values())

    @torch.no_grad()
    def _losses_again(self, inputs: Tensors, parts: dict[str, int]) -> Tensor:
        """The losses after the update, on copies so that batch norm's statistics count the batch once."""
        copies = {name: tree_map(torch.clone, self._tensors[name]) for name in ("buffers", "running")}
        terms = self._objective.terms(self._tensors | copies, inputs, parts)[0]
        return self._objective.ordered(
            terms | (self._objective.penalties(self._tensors) if self._phase.lookahead else {})
        )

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

    def _factors(self) -> Tensor | None:
        """What turns each value's rate into `train.head_lr` in the head."""
        if not (head_lr := self._first.train.head_lr):
            return None
        factors = [
            {
                k: torch.full_like(v, head_lr / run.train.lr if k in HEAD else 1)
                for k, v in run.state.params.items()
            }
            for run in self._runs
        ]
        return self._model.joined_from(factors)

    def _decay(self) -> Tensor | None:
        """Each value's weight decay. Other tasks' heads get none: with no gradient, Adam would erase them."""
        first = self._first
        if not first.train.weight_decay:
            return None
        decay = {
            name: torch.full_like(value, first.train.weight_decay)
            for name, value in first.state.params.items()
        }
        for name in decay.keys() & HEAD if not self._phase.all_tasks and self._phase.rows is None else ():
            decay[name].zero_()[first.state.task.outputs] = first.train.weight_decay
        return self._model.joined_from([decay])


def _tensors_in(part: Any) -> Any:
    """They are searched for, as one that a list forgot would silently keep another run's values."""
    if isinstance(part, Step | LossWeights | Optimizer | Flat):
        part = vars(part)
    elif isinstance(part, list | tuple):
        part = dict(enumerate(part))
    if isinstance(part, dict):
        found = {name: _tensors_in(value) for name, value in part.items()}
        return {name: own for name, own in found.items() if isinstance(own, Tensor) or own}
    return part if isinstance(part, Tensor) else None


def _gradients(terms: Terms, weights: Tensors, variables: list[Tensor], again: bool = False) -> list[Tensor]:
    """The gradients of Σ weight · term. Runs share no variable, so each gets its own alone."""
    names = [name for name, value in terms.items() if value.requires_grad and name in weights]
    outputs, scales = [terms[name] for name in names], [weights[name] for name in names]
    if not names:
        return [torch.zeros_like(variable) for variable in variables]
    # Old versions of torch give an unused variable zeros that require a gradient themselves.
    found = torch.autograd.grad(outputs, variables, scales, retain_graph=again, materialize_grads=True)
    return [gradient.detach() if gradient.requires_grad else gradient for gradient in found]
