"""What a study's [verdict] table asks for."""

from dataclasses import dataclass
from math import inf
from typing import Annotated

from cltune.options import Positive, Rule

MOST_DRAWS = 10_000
# Draw i has the seed and the order b + i, where b is the first multiple of this that tuning is clear of.
DRAW_BLOCK = 1_000_000
Draws = Annotated[int, Rule(f"from 2 to {MOST_DRAWS:,}", lambda value: 2 <= value <= MOST_DRAWS)]


@dataclass(frozen=True)
class VerdictPlan:
    """The keys of [verdict]. runs: the most paired draws. minutes: the most training time."""

    margin: Positive = 1.0
    runs: Draws | None = None
    minutes: Positive | None = None
    against: str | None = None

    @property
    def draws(self) -> int:
        return self.runs or (MOST_DRAWS if self.minutes else 256)

    def extends(self, earlier: "VerdictPlan") -> bool:
        """It asks for every draw that the earlier plan did."""
        budget = self.draws >= earlier.draws and (self.minutes or inf) >= (earlier.minutes or inf)
        return budget and (self.margin, self.against) == (earlier.margin, earlier.against)
