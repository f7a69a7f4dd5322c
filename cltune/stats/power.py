"""How many draws it takes to detect a difference of a given size."""

import math
from bisect import bisect_left

from scipy.special import nctdtr, stdtrit

from cltune.results.plans import MOST_DRAWS
from cltune.stats.verdicts import FEWEST_FOR_A_LOOK

POWER = 0.8


def draws_to_detect(points: float, sd: float, level: float) -> int | None:
    """The fewest with which one look finds such a difference with POWER. None past the limit."""

    def enough(draws: int) -> bool:
        shift = min(points / max(sd, 1e-9) * math.sqrt(draws), 1e3)
        return not nctdtr(draws - 1, shift, stdtrit(draws - 1, 1 - level / 2)) > 1 - POWER

    draws = bisect_left(range(MOST_DRAWS + 1), True, lo=FEWEST_FOR_A_LOOK, key=enough)
    return draws if draws <= MOST_DRAWS else None
