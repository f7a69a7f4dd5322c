"""cltune's own weighting, which is from neither paper. docs/weightings.md has its limits."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

import torch
from torch import Tensor

from cltune.errors import OptionError
from cltune.options import Positive
from cltune.support.notices import notice
from cltune.weighting.base import Weighting

# Terms of these names are mean cross-entropies, so their values can be compared.
_CROSS_ENTROPIES = ("new", "replay")
_TRACKING_RATE = 0.1
_SHARE_OF_OTHER_TERMS = 0.5
_LARGEST_SCALE = 16.0


@dataclass(frozen=True)
class Balanced(Weighting):
    """Weights each cross-entropy in proportion to its recent value, so the part that lags gets the step.

    exp(s) starts at λ and tracks the term's loss. The cross-entropies' weights sum to their number.
    A term in other units has the method's default λ, or less if it would exceed half their weighted sum.

    sgd_rate: SGD with a lower rate has its weights scaled up to match this one, by at most 16.
    """

    clip: Positive | None = 3.0
    sgd_rate: Positive | None = 0.1
    defaults: dict[str, float] = field(default_factory=dict, init=False)

    learned = True
    for_pretrained: ClassVar = {"sgd_rate": None}

    def for_terms(self, defaults: dict[str, float]) -> Weighting:
        bound = replace(self)
        bound.defaults.update(defaults)
        return bound

    def start(self, lambdas: Tensor) -> Tensor:
        return lambdas.log()

    def weights(self, lambdas: Tensor, s: Tensor) -> Tensor:
        if self.defaults.keys() <= set(_CROSS_ENTROPIES):
            return s.softmax(0) * len(s)
        recent = dict(zip(self.defaults, s.exp(), strict=True))
        alike = {term: loss for term, loss in recent.items() if term in _CROSS_ENTROPIES}
        mean = torch.stack(list(alike.values())).mean()
        weights = {term: loss / mean for term, loss in alike.items()}
        allowance = _SHARE_OF_OTHER_TERMS * sum(weights[term] * loss for term, loss in alike.items())
        others = {
            term: (allowance / loss).clamp(max=self.defaults[term])
            for term, loss in recent.items()
            if term not in alike
        }
        return torch.stack([(weights | others)[term] for term in recent])

    def gradient(self, weights: Tensor, s: Tensor, losses: Tensor) -> Tensor:
        """That of LUNCH's Eq. 8, limited so that one large loss cannot throw `s` far."""
        return (1 - losses / s.exp()).clamp(min=-10)

    def bounds(self, lambdas: Tensor) -> tuple[Tensor | None, Tensor | None]:
        return torch.full_like(lambdas, -20), None

    def optimizer(self) -> tuple[Literal["sgd", "adam"] | None, float | None]:
        return "sgd", _TRACKING_RATE

    def scale(self, sgd_rate: float | None) -> float:
        if sgd_rate is None or self.sgd_rate is None:
            return 1.0
        return min(max(self.sgd_rate / sgd_rate, 1.0), _LARGEST_SCALE)

    def check(self, lambdas: dict[str, float]) -> None:
        if "new" not in lambdas:
            raise OptionError("weighting.name", 'balanced needs a cross-entropy term called "new".')
        if "replay" not in lambdas:
            notice(
                "balanced has no replay term to balance here. It stays at or below the method's default λ, "
                "whatever the initial one, so it does not replace a search."
            )
        for term, value in lambdas.items():
            if value == 0:
                raise OptionError(f"lambda.{term}", "balanced starts from log λ, so λ cannot be 0.")
