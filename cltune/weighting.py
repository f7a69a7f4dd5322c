"""How a method's loss terms are combined. Any weighting works with any method of two or more terms."""

from dataclasses import dataclass
from math import log
from typing import ClassVar, Literal

import torch
from torch import Tensor

from cltune.errors import OptionError
from cltune.options import NonNegative, Positive

__all__ = ["Weighting"]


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

    def start(self, lambdas: Tensor) -> Tensor:
        return torch.zeros_like(lambdas)

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return lambdas

    def gradient(self, weights: Tensor, s: Tensor, losses: Tensor) -> Tensor:
        raise NotImplementedError

    def bounds(self, lambdas: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The lowest and highest `s`, entry by entry."""
        return None, None

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        """For `s`: "sgd" or "adam", and the rate. None means the model's. There is no weight decay."""
        return None, None

    def scale(self, sgd_rate: float | None) -> float:
        """A factor on all weights and on `clip`, given SGD's lr / (1 − momentum), or None under Adam."""
        return 1.0

    def check(self, lambdas: dict[str, float]) -> None:
        """Raises OptionError for λ values that this weighting cannot start from."""


@dataclass(frozen=True)
class Fixed(Weighting):
    """Each term has the weight λ throughout.

    normalize: scale the weights to sum to the number of terms, so that λ is no learning rate.
    """

    normalize: bool = False

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return lambdas * (len(lambdas) / lambdas.sum()) if self.normalize else lambdas


@dataclass(frozen=True)
class Uncertainty(Weighting):
    """LUNCH's learned uncertainties: minimises Σ exp(−s) · term + s, from s = −log λ (its Eq. 8).

    Our `s` is the change since the start, so a rate of 0 gives exactly the fixed weights.
    lr: the rate of s; by default the model's.
    s_min, s_max: bounds on LUNCH's s, which has none. The default floor only keeps the weight of a
        term that stays at zero from overflowing.
    """

    lr: NonNegative | None = None
    s_min: float | None = -20.0
    s_max: float | None = None

    learned = True

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return lambdas / s.exp()

    def gradient(self, weights: Tensor, s: Tensor, losses: Tensor) -> Tensor:
        return 1 - weights * losses

    def bounds(self, lambdas: Tensor) -> tuple[Tensor | None, Tensor | None]:
        low, high = (None if bound is None else lambdas.log() + bound for bound in (self.s_min, self.s_max))
        return low, high

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        return None, self.lr

    def check(self, lambdas: dict[str, float]) -> None:
        for term, value in lambdas.items():
            if value == 0:
                raise OptionError(
                    f"lambda.{term}", "a learned weight starts at s = −log λ, so λ cannot be 0."
                )
            if self.s_min is not None and -log(value) < self.s_min:
                raise OptionError(
                    "weighting.s_min", f"is above −log λ for lambda.{term} = {value:g}. Lower it."
                )
            if self.s_max is not None and -log(value) > self.s_max:
                raise OptionError(
                    "weighting.s_max", f"is below −log λ for lambda.{term} = {value:g}. Raise it."
                )


@dataclass(frozen=True)
class Balanced(Weighting):
    """cltune's own: each weight is proportional to its term's recent loss."""

    clip: Positive | None = None
    lr: Positive = 0.1
    power: float = 1.0
    sgd_rate: Positive | None = 0.1
    total: float | None = None

    learned = True

    def start(self, lambdas: Tensor) -> Tensor:
        return lambdas.log()

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return (s * self.power).softmax(0) * (self.total or len(s))

    def gradient(self, weights: Tensor, s: Tensor, losses: Tensor) -> Tensor:
        return (1 - losses / s.exp()).clamp(min=-10)

    def bounds(self, lambdas: Tensor) -> tuple[Tensor | None, Tensor | None]:
        return torch.full_like(lambdas, -20), None

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        return "sgd", self.lr

    def scale(self, sgd_rate: float | None) -> float:
        return min(max(self.sgd_rate / sgd_rate, 1), 16) if sgd_rate and self.sgd_rate else 1.0
