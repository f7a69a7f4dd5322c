"""What a study's [verdict] and [robustness] tables ask for."""

from dataclasses import dataclass
from math import inf, sqrt
from typing import Annotated, Any, Literal

from cltune.options import Bounds, Positive
from cltune.results.scores import TESTED

MOST_DRAWS = 10_000
FEWEST_FOR_A_SPREAD = 4
# The numbers of draws at which only a large lead is tested.
FIRST_LOOKS = (12, 24)
# The numbers of draws, before the first verdict's, after which rivals are dropped.
EARLY_LOOKS = (6, *FIRST_LOOKS)
# A sampler's many trials lie close together, so only its best few go on as rivals.
MOST_SAMPLED = 4
Draws = Annotated[int, Bounds(ge=2, le=MOST_DRAWS)]
TestScore: Any = Literal[*TESTED]


@dataclass(frozen=True)
class VerdictPlan:
    """The keys of [verdict].

    margin: 0 where none is known, as for an Optuna study's objective. Then nothing is equivalent.
    runs, minutes: the most paired draws and training time for the sequential test.
    draws: instead, so many draws and a single look.
    settings: "best" lets tuning go on during the draws, and "chosen" keeps each arm at tuning's choice.
    scores: to be judged too, beside the one that was tuned.
    """

    margin: Positive = 1.0
    runs: Draws | None = None
    minutes: Positive | None = None
    against: str | None = None
    draws: Draws | None = None
    settings: Literal["best", "chosen"] = "best"
    scores: tuple[TestScore, ...] = ()

    @classmethod
    def stored(cls, keys: dict[str, Any]) -> "VerdictPlan":
        """A plan as it is stored. One from before format 4 kept tuning's choice."""
        return cls(**{"settings": "chosen", **keys, "scores": tuple(keys.get("scores", ()))})

    def to_store(self) -> dict[str, Any]:
        """Without further scores it has no such key, and so equals the plans stored before there was one."""
        keys = vars(self) | {"scores": list(self.scores)}
        return {key: value for key, value in keys.items() if value != []}

    @property
    def most_draws(self) -> int:
        return self.draws or self.runs or (MOST_DRAWS if self.minutes else 256)

    def extends(self, earlier: "VerdictPlan") -> bool:
        """Whether it asks the same question, and for every draw that the earlier plan did."""
        budget = self.most_draws >= earlier.most_draws and (self.minutes or inf) >= (earlier.minutes or inf)
        ours, theirs = (
            (own.margin, own.against, own.settings, not own.draws, set(own.scores)) for own in (self, earlier)
        )
        return budget and ours == theirs


@dataclass(frozen=True)
class RobustnessPlan:
    """The keys of [robustness]."""

    draws: Annotated[int, Bounds(ge=FEWEST_FOR_A_SPREAD, le=MOST_DRAWS)] = 24

    @property
    def crossed(self) -> int:
        """How many of the draws' seeds meet as many of their orders: about six runs for each draw."""
        return min(self.draws, round(sqrt(6 * self.draws)))
