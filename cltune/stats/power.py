"""How many draws it takes to detect a difference of a given size, going by the paired runs at hand."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import pandas as pd
from scipy.special import nctdtr, stdtrit

from cltune.report.rows import comparable, finished
from cltune.results.verdict_plan import MOST_DRAWS
from cltune.stats.comparisons import Comparison
from cltune.stats.one_look import FEWEST_FOR_A_LOOK

POWER = 0.8


@dataclass(frozen=True)
class Noise:
    """The standard deviation of a pair's differences, over so many paired runs."""

    comparison: Comparison
    sd: float
    runs: int


def noise(found: Comparison) -> Noise | None:
    """From the pair's fresh draws or its runs in tuning, whichever are more. None under two."""
    differences = pd.Series(dtype=float)
    for kind in ("headline", "chosen_runs") if len(found.arms) == 2 else ():
        first, second = (comparable(finished(getattr(arm, kind)), arm.score) for arm in found.arms)
        if len(first) and len(second):
            differences = max(differences, (first - second).dropna(), key=len)
    return Noise(found, float(differences.std()), len(differences)) if len(differences) > 1 else None


def draws_to_detect(points: float, sd: float, level: float) -> int | None:
    """The fewest with which one look finds such a difference with POWER. None past the limit."""

    def enough(draws: int) -> bool:
        shift = min(points / max(sd, 1e-9) * math.sqrt(draws), 1e3)
        return not nctdtr(draws - 1, shift, stdtrit(draws - 1, 1 - level / 2)) > 1 - POWER

    draws = bisect_left(range(MOST_DRAWS + 1), True, lo=FEWEST_FOR_A_LOOK, key=enough)
    return draws if draws <= MOST_DRAWS else None
