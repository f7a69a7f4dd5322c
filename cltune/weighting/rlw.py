"""Random loss weighting (Lin et al. 2022)."""

import math
from dataclasses import dataclass

from torch import Tensor

from cltune.weighting import Observed, Weighting


@dataclass(frozen=True)
class RLW(Weighting):
    """Random loss weighting: the softmax of fresh normal draws at each update, so the weights sum to 1."""

    needs_noise = True

    def reweigh(self, seen: Observed) -> Tensor:
        normal = math.sqrt(2) * (2 * seen.noise[0] - 1).clamp(-1 + 1e-7, 1 - 1e-7).erfinv()
        return seen.lambdas * normal.softmax(0)
