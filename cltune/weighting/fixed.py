"""Constant weights."""

from dataclasses import dataclass

from torch import Tensor

from cltune.weighting.base import Weighting


@dataclass(frozen=True)
class Fixed(Weighting):
    """Each term has the weight λ throughout.

    normalize: scale the weights to sum to the number of terms, so that λ is no learning rate.
    """

    normalize: bool = False

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return lambdas * (len(lambdas) / lambdas.sum()) if self.normalize else lambdas
