"""What a study's [verdict] table asks for."""

from dataclasses import dataclass
from math import inf
from typing import Annotated, Any, Literal

from cltune.options import Bounds, Positive

MOST_DRAWS = 10_000
# Draw i has the seed and the order b + i, where b is the first multiple of this that tuning is clear of.
DRAW_BLOCK = 1_000_000
# The numbers of draws at which only a large lead is tested.
FIRST_LOOKS = (12, 24)
# A sampler's many trials lie close together, so only its best few go on as rivals.
MOST_SAMPLED = 4
Draws = Annotated[int, Bounds(ge=2, le=MOST_DRAWS)]


@dataclass(frozen=True)
class VerdictPlan:
    """The keys of [verdict].

    runs, minutes: the most paired draws and training time for the sequential test.
    draws: instead, so many draws and a single look.
    settings: "best" lets tuning go on during the draws, and "chosen" keeps each arm at tuning's choice.
    """

    margin: Positive = 1.0
    runs: Draws | None = None
    minutes: Positive | None = None
    against: str | None = None
    draws: Draws | None = None
    settings: Literal["best", "chosen"] = "best"

    @classmethod
    def stored(cls, keys: dict[str, Any]) -> "VerdictPlan":
        """A plan as it is stored. One from before format 4 kept tuning's choice."""
        return cls(**{"settings": "chosen", **keys})

    @property
    def most_draws(self) -> int:
        return self.draws or self.runs or (MOST_DRAWS if self.minutes else 256)

    def extends(self, earlier: "VerdictPlan") -> bool:
        """Whether it asks the same question, and for every draw that the earlier plan did."""
        budget = self.most_draws >= earlier.most_draws and (self.minutes or inf) >= (earlier.minutes or inf)
        ours, theirs = ((own.margin, own.against, own.settings, not own.draws) for own in (self, earlier))
        return budget and ours == theirs
