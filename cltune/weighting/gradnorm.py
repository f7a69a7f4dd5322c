"""GradNorm (Chen et al. 2018)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cltune.options import Count, NonNegative
from cltune.weighting import Observed, Weighting


@dataclass(frozen=True)
class GradNorm(Weighting):
    """GradNorm: learns weights that level the terms' gradient norms, favouring the terms that fall slowest.

    window: the updates, at the weights λ, over which each term's initial loss is averaged.
    lr: of the weights' logits; by default the model's.
    """

    alpha: NonNegative = 1.5
    window: Count = 25
    lr: NonNegative | None = None

    learned = needs_gram = True

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        return lambdas * len(s) * s.softmax(0)

    def start_running(self, seen: Observed) -> dict[str, Tensor]:
        return {"initial": torch.zeros_like(seen.s), "steps": torch.zeros_like(seen.s, dtype=torch.long)}

    def after_step(self, seen: Observed) -> dict[str, Tensor]:
        steps = seen.running["steps"]
        counted = torch.where(steps < self.window, seen.losses / self.window, 0)
        return {"initial": seen.running["initial"] + counted, "steps": steps + 1}

    def descent(self, seen: Observed) -> Tensor:
        initial, norms = seen.running["initial"], seen.weights * seen.gram.diagonal().sqrt()
        left = torch.where(initial > 0, seen.losses / initial, 1).clamp(min=1e-12)
        pulls = (norms - norms.mean() * (left / left.mean()) ** self.alpha).sign() * norms
        return torch.where(seen.running["steps"] < self.window, 0, pulls - seen.s.softmax(0) * pulls.sum())

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        return None, self.lr
