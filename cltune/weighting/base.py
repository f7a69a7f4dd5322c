"""What a weighting is."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from cltune.options import Positive


@dataclass(frozen=True)
class Observed:
    """What a weighting sees of one update. Losses and gradients are unweighted.

    weights: in `reweigh` those of `Weighting.weights`, and afterwards those that were used.
    running: from `Weighting.start_running`.
    sgd_rate: a scalar, SGD's lr / (1 − momentum) before any schedule. It is 0 under Adam.

    These are empty unless the weighting asks for them:
    gram: (terms, terms), the inner products of the terms' gradients.
    noise: (terms, terms) uniform draws.
    losses_after: of the same batch, once the update is made.
    curvature: for each term from `Method.penalty`, its second derivative by each parameter. It is 0
        throughout unless the term is a sum of one parabola for each parameter.
    """

    lambdas: Tensor
    s: Tensor
    weights: Tensor
    losses: Tensor
    running: dict[str, Tensor]
    gram: Tensor
    noise: Tensor
    losses_after: Tensor
    sgd_rate: Tensor
    curvature: dict[str, Tensor]


@dataclass(frozen=True)
class Weighting:
    """Subclass as a frozen dataclass, whose fields are the keys of [weighting].

    The model follows the gradient of Σ weight · term. Every tensor here has one entry for each active
    term, in the method's order. `s` is the weighting's own parameter, which restarts at each task.
    A task with one term, such as the first, trains on it unweighted.

    clip: the largest norm of the model's gradient.
    """

    clip: Positive | None = None

    # Whether `s` follows `gradient`.
    learned: ClassVar[bool] = False
    # Whether it finds the weights without λ, so that a study neither sets nor searches any.
    sets_lambdas: ClassVar[bool] = False
    # What it needs in `Observed`. The gram costs a backward pass for each term, the losses a forward pass.
    needs_gram: ClassVar[bool] = False
    needs_noise: ClassVar[bool] = False
    needs_losses_after: ClassVar[bool] = False
    needs_curvature: ClassVar[bool] = False
    # Other defaults for its options when SGD fine-tunes a pretrained model, whose rate must not be raised.
    for_pretrained: ClassVar[dict[str, Any]] = {}

    def for_terms(self, defaults: dict[str, float]) -> "Weighting":
        """What to use in a task, given the names of its active terms and the method's default λ."""
        return self

    def start(self, lambdas: Tensor) -> Tensor:
        return torch.zeros_like(lambdas)

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return lambdas

    def gradient(self, weights: Tensor, s: Tensor, losses: Tensor) -> Tensor:
        raise NotImplementedError

    def descent(self, seen: Observed) -> Tensor:
        """The gradient of `s`, in place of `gradient` where that sees too little."""
        return self.gradient(seen.weights, seen.s, seen.losses)

    def reweigh(self, seen: Observed) -> Tensor:
        """The weights of this very update."""
        return seen.weights

    def direction(self, gradient: Tensor, seen: Observed) -> Tensor:
        """What the optimiser gets in place of the weighted gradient, before `clip`."""
        return gradient

    def start_running(self, seen: Observed) -> dict[str, Tensor]:
        """Further state of any shape, which restarts with `s`. There are no weights or losses yet."""
        return {}

    def after_step(self, seen: Observed) -> dict[str, Tensor]:
        """New values for entries of `running`."""
        return {}

    def bounds(self, lambdas: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The lowest and highest `s`, entry by entry."""
        return None, None

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        """The optimiser of `s` and its rate. None means the model's. There is no weight decay."""
        return None, None

    def scale(self, sgd_rate: float | None) -> float:
        """A factor on all weights and on `clip`, given SGD's lr / (1 − momentum), or None under Adam."""
        return 1.0

    def check(self, lambdas: dict[str, float]) -> None:
        """Raises OptionError for λ values that this weighting cannot start from."""
