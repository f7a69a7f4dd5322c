"""Fast adaptive multitask optimization (Liu et al. 2023)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cltune.options import NonNegative
from cltune.weighting import Observed, Weighting

_FLOOR = 1e-8


@dataclass(frozen=True)
class FAMO(Weighting):
    """FAMO: learns weights that sum to 1 and make all terms fall at the same relative rate."""

    lr: NonNegative = 0.025
    decay: NonNegative = 0.01

    learned = needs_losses_after = True

    def reweigh(self, seen: Observed) -> Tensor:
        # A penalty starts at zero, where it would take all the weight and nothing would ever move.
        losses = seen.lambdas * seen.losses
        shares = torch.where(losses > _FLOOR, seen.s.softmax(0) / (losses + _FLOOR), 0)
        return seen.lambdas * shares / shares.sum().clamp(min=1e-30)

    def descent(self, seen: Observed) -> Tensor:
        before, after = (seen.lambdas * losses for losses in (seen.losses, seen.losses_after))
        falls = torch.where(before > _FLOOR, ((before + _FLOOR) / (after.clamp(min=0) + _FLOOR)).log(), 0)
        z = seen.s.softmax(0)
        return z * (falls - (z * falls).sum()) + self.decay * seen.s

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        return "adam", self.lr
