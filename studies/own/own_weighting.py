"""A weighting: it moves weight towards whichever term has the highest loss."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from cltune.options import NonNegative, Positive
from cltune.weighting import Weighting


@dataclass(frozen=True)
class WorstFirst(Weighting):
    """lr: the rate of s. pull: how strongly the weights return to λ."""

    lr: Positive = 0.1
    pull: NonNegative = 1.0

    learned = True
    capturable = True

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return lambdas * s.softmax(0) * len(s)

    def gradient(self, weights: Tensor, s: Tensor, losses: Tensor) -> Tensor:
        return self.pull * s - (losses - losses.mean())

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        return "sgd", self.lr
