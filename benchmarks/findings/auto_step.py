"""A weighting for auto_parts.py: the step of `auto` with the weights λ."""

from dataclasses import dataclass

from torch import Tensor

from cltune.weighting import Observed
from cltune.weighting.auto import Auto


@dataclass(frozen=True)
class StepAlone(Auto):
    sets_lambdas = False

    def start_running(self, seen: Observed) -> dict[str, Tensor]:
        return {"weights": seen.lambdas}
