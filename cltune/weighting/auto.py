"""cltune's weighting that needs no λ. docs/weightings.md has its rule, and docs/results.md its results."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from torch import Tensor

from cltune.options import Positive
from cltune.weighting import Observed, Weighting


@dataclass(frozen=True)
class Auto(Weighting):
    """Sets the weights and the size of the step in one run, so no λ is searched.

    largest_step: with replay and SGD, how many times the learning rate a step may be.
    """

    largest_step: Positive = 16.0
    terms: tuple[str, ...] = field(default=(), init=False)

    sets_lambdas = True
    needs_curvature = True
    for_pretrained: ClassVar = {"largest_step": 1.0}

    # These three were fixed on the development cases.
    past_share: ClassVar[float] = 3.0
    stiffness: ClassVar[float] = 0.2
    loss_share: ClassVar[float] = 0.4

    def for_terms(self, defaults: dict[str, float]) -> Weighting:
        bound = replace(self)
        object.__setattr__(bound, "terms", tuple(defaults))
        return bound

    def start_running(self, seen: Observed) -> dict[str, Tensor]:
        weights = self._shares(dict(zip(self.terms, seen.lambdas, strict=True)))
        running, pulls = {}, []
        for term, curvature in seen.curvature.items():
            mean = curvature.abs().mean()
            weights[term] = torch.where(mean > 0, self.stiffness / mean, weights[term])
            pulls.append(weights[term] * curvature.clamp(min=0))
        if pulls:
            # For a parabola this turns SGD's step into the implicit one, which no weight makes unstable.
            running["damping"] = 1 / (1 + seen.sgd_rate * torch.stack(pulls).sum(0))
        return running | {"weights": torch.stack(list(weights.values()))}

    def reweigh(self, seen: Observed) -> Tensor:
        return seen.running["weights"]

    def direction(self, gradient: Tensor, seen: Observed) -> Tensor:
        if "damping" in seen.running:
            return gradient * seen.running["damping"]
        if "replay" not in self.terms:
            return gradient
        expected_fall = seen.sgd_rate * torch.linalg.vector_norm(gradient).square()
        polyak = self.loss_share * (seen.weights * seen.losses).sum() / expected_fall
        return gradient * torch.where(expected_fall > 0, polyak.clamp(max=self.largest_step), 1)

    def _shares(self, defaults: dict[str, Tensor]) -> dict[str, Tensor]:
        """The first term is the new task's. `replay` guards the past, or else all the others do."""
        first, new = next(iter(defaults.items()))
        if "replay" not in defaults:
            return {term: self.past_share * value for term, value in defaults.items()} | {first: new}
        shares = defaults | {"replay": self.past_share * new}
        return {term: 2 * value / (1 + self.past_share) for term, value in shares.items()}
