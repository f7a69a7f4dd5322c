"""What a study's [robustness] table asks for."""

from dataclasses import dataclass
from typing import Annotated

from cltune.options import Bounds
from cltune.results.verdict_plan import MOST_DRAWS

FEWEST_DRAWS = 4
# A repeat of a draw takes its new seed or order from a multiple of this above the draw's own number.
STRIDE = 100_000
# The fresh seeds on which each of the worst and best orders is trained again.
SEEDS_FOR_AN_ORDER = 4


@dataclass(frozen=True)
class RobustnessPlan:
    """The keys of [robustness]."""

    draws: Annotated[int, Bounds(ge=FEWEST_DRAWS, le=MOST_DRAWS)] = 24
