"""The loss weights of a stack during one task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cltune.engine.optim import Optimizer
from cltune.engine.run import Run
from cltune.engine.stack import lift, stack
from cltune.weighting import Weighting


class LossWeights:
    """`current` is (runs, terms), and is updated in place. `lr` is the model's."""

    def __init__(self, runs: Sequence[Run], lr: Tensor) -> None:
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
        # A later phase of the same task goes on from where the last one left the weights.
        started = lift(self.weighting.start, self._size)(self._lambdas).clone()
        self.s = stack([run.s for run in runs]) if first.phases > 1 else started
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
            "s": self.s,
            "current": self.current,
            "state": self._optimizer.state if self._optimizer else {},
        }

    def limit(self, gradient: Tensor) -> Tensor:
        """Clips each run's gradient by its own norm."""
        if self._clip is None:
            return gradient
        norm = torch.linalg.vector_norm(gradient, dim=-1, keepdim=True)
        return gradient * (self._clip / (norm + 1e-6)).clamp(max=1)

    def update(self, losses: Tensor) -> None:
        if self._optimizer is None:
            return
        self._optimizer.step(lift(self.weighting.gradient, self._size)(self.current, self.s, losses))
        if any(bound is not None for bound in self._bounds):
            self.s.clamp_(*self._bounds)
        self.current.copy_(self._weights())

    def _weights(self) -> Tensor:
        weights = lift(self.weighting.weights, self._size)(self._lambdas, self.s)
        return weights if self._scale is None else weights * self._scale
