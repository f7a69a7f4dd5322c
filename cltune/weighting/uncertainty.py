"""The learned weights of LUNCH."""

from dataclasses import dataclass
from math import log
from typing import Literal

from torch import Tensor

from cltune.errors import OptionError
from cltune.options import NonNegative
from cltune.weighting.base import Weighting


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
