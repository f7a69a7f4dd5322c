"""Dynamic weight average (Liu et al. 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cltune.options import Count, Positive
from cltune.weighting import Observed, Weighting


@dataclass(frozen=True)
class DWA(Weighting):
    """Dynamic weight average: favours the terms that fell least from one window of updates to the next."""

    temperature: Positive = 2.0
    window: Count = 25

    def start_running(self, seen: Observed) -> dict[str, Tensor]:
        sums = {name: torch.zeros_like(seen.s) for name in ("open", "last", "before")}
        return sums | {"steps": torch.zeros_like(seen.s, dtype=torch.long)}

    def reweigh(self, seen: Observed) -> Tensor:
        last, before = seen.running["last"], seen.running["before"]
        ratios = torch.where(before > 1e-12, last / before, 1)
        return seen.lambdas * len(ratios) * (ratios / self.temperature).softmax(0)

    def after_step(self, seen: Observed) -> dict[str, Tensor]:
        sums, steps = seen.running, seen.running["steps"] + 1
        total, full = sums["open"] + seen.losses, steps % self.window == 0
        return {
            "open": torch.where(full, 0, total),
            "last": torch.where(full, total, sums["last"]),
            "before": torch.where(full, sums["last"], sums["before"]),
            "steps": steps,
        }
