"""The loss weights of a stack during one task."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cltune.engine.fast.stack import check_changes, lift, overwrite, stack, tree_map
from cltune.engine.run import Run
from cltune.engine.update.hooks import hook
from cltune.engine.update.optim import Optimizer
from cltune.errors import OptionError
from cltune.models.network import Tensors
from cltune.weighting import Observed, Weighting


class LossWeights:
    """A stack's loss weights. `current` is (runs, terms), and is updated in place. `lr` is the model's."""

    def __init__(self, runs: Sequence[Run], lr: Tensor, curvature: Callable[[], Tensors]) -> None:
        first, self._size = runs[0], len(runs)
        self.weighting: Weighting = Weighting()
        if first.lambdas:
            defaults = first.method.terms(first.state.task.index)
            self.weighting = first.spec.weighting.build().for_terms(
                {term: defaults[term] for term in first.lambdas}
            )
        values = [list(run.lambdas.values()) if run.lambdas else [1.0] for run in runs]
        self._lambdas = stack([torch.tensor(row, dtype=first.dtype, device=first.device) for row in values])
        rates = [
            run.train.lr / (1 - run.train.momentum) if run.train.optimizer == "sgd" else None for run in runs
        ]
        scales = [self.weighting.scale(rate) for rate in rates]
        scale = lr.new_tensor(scales).view(lr.shape)
        self._scale = scale if set(scales) != {1.0} else None
        self._clip = scale * self.weighting.clip if self.weighting.clip else None
        self._terms, self._unasked = first.state.task.terms, self._lambdas[..., :0]
        self._seen: dict[str, Any] = dict.fromkeys(("gram", "noise"), self._unasked)
        self._seen["sgd_rate"] = lr.new_tensor([rate or 0.0 for rate in rates]).view(lr.shape[:-1])
        self._seen["curvature"] = curvature() if self.weighting.needs_curvature else {}
        if first.phases > 1:  # it goes on from where the task's last phase left the weights
            self.learned = stack([run.weighted for run in runs])
        else:
            self.learned = {"s": lift(self.weighting.start, self._size)(self._lambdas).clone(), "running": {}}
            if start_running := hook(self.weighting, "start_running"):
                self.current = self._unasked
                running = self._observing(start_running, self._unasked, None)
                self.learned["running"] = tree_map(torch.clone, running)
        self.s = self.learned["s"]
        self._directs = hook(self.weighting, "direction") is not None
        self.reweighs = hook(self.weighting, "reweigh") is not None
        self.needs_gram, self.needs_losses_after = (
            self.weighting.needs_gram,
            self.weighting.needs_losses_after,
        )
        self.noise = len(self._terms) ** 2 if self.weighting.needs_noise else 0
        self.current = self._weights().clone()
        self._optimizer = None
        if self.weighting.learned:
            name, rate = self.weighting.optimizer()
            train = first.train if name is None else replace(first.train, optimizer=name, momentum=0.0)
            self._optimizer = Optimizer(self.s, lr if rate is None else torch.full_like(lr, rate), train)
            limits = [self.weighting.bounds(row) for row in self._lambdas.view(len(runs), -1)]
            self._bounds = [
                None if side[0] is None else stack([lr.new_zeros(len(values[0])) + limit for limit in side])
                for side in zip(*limits, strict=True)
            ]

    def mutable(self) -> dict[str, Any]:
        return {
            "learned": self.learned,
            "current": self.current,
            "state": self._optimizer.state if self._optimizer else {},
        }

    @property
    def limits(self) -> bool:
        return self._clip is not None or self._directs

    def direction(self, gradient: Tensor, losses: Tensor) -> Tensor:
        """What the optimiser is given."""
        if self._directs:
            shape = gradient.shape
            gradient = self._observing(self.weighting.direction, losses, None, gradient)
            if getattr(gradient, "shape", None) != shape:
                raise OptionError("weighting.name", "`direction` must return a vector like the gradient.")
        return self.limit(gradient)

    def limit(self, gradient: Tensor) -> Tensor:
        """Clips each run's gradient by its own norm."""
        if self._clip is None:
            return gradient
        norm = torch.linalg.vector_norm(gradient, dim=-1, keepdim=True)
        return gradient * (self._clip / (norm + 1e-6)).clamp(max=1)

    def by_term(self) -> dict[str, Tensor]:
        return dict(zip(self._terms, self.current.unbind(-1), strict=True))

    def reweigh(self, losses: Tensor, noise: Tensor | None, gram: Tensor | None = None) -> None:
        self._seen["gram"] = self._unasked if gram is None else gram
        self._seen["noise"] = self._unasked if noise is None else noise.unflatten(-1, (len(self._terms), -1))
        if self.reweighs:
            self.current.copy_(self._vector("reweigh", losses))

    def update(self, losses: Tensor, losses_after: Tensor | None) -> None:
        """Moves the weights on by one update. Every hook sees the state from before any of them."""
        changed = {}
        if hook(self.weighting, "after_step"):
            changed = self._observing(self.weighting.after_step, losses, losses_after)
            check_changes("weighting", self.learned["running"], changed)
        if self._optimizer:
            if hook(self.weighting, "descent"):
                gradient = self._vector("descent", losses, losses_after)
            else:
                gradient = lift(self.weighting.gradient, self._size)(self.current, self.s, losses)
        overwrite(self.learned["running"], changed)
        if self._optimizer:
            self._optimizer.step(gradient)
            if any(bound is not None for bound in self._bounds):
                self.s.clamp_(*self._bounds)
        if self._optimizer or self.reweighs:
            self.current.copy_(self._weights())

    def _vector(self, name: str, losses: Tensor, after: Tensor | None = None) -> Tensor:
        result = self._observing(getattr(self.weighting, name), losses, after)
        if getattr(result, "shape", None) != losses.shape:
            raise OptionError(
                "weighting.name", f"`{name}` must return a tensor with one entry for each term."
            )
        return result

    def _observing(
        self, function: Callable[..., Any], losses: Tensor, after: Tensor | None, *first: Tensor
    ) -> Any:
        fields = (
            self.learned | self._seen | {"lambdas": self._lambdas, "weights": self.current, "losses": losses}
        )
        fields["losses_after"] = self._unasked if after is None else after
        return lift(lambda first, fields: function(*first, Observed(**fields)), self._size)(first, fields)

    def _weights(self) -> Tensor:
        weights = lift(self.weighting.weights, self._size)(self._lambdas, self.s)
        return weights if self._scale is None else weights * self._scale
