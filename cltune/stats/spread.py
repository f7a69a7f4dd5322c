"""Intervals for a standard deviation, for the mean of the worst tenth, and for a difference of two such.

Scores have a long lower tail, which a few dozen draws seldom show. The bootstrap and the χ² interval trust
the tail that they see, and are too short. These intervals assume a heavy one until the draws outweigh that.
"""

import math

import numpy as np
from scipy.special import chdtri, stdtrit

from cltune.results.plans import FEWEST_FOR_A_SPREAD
from cltune.stats.intervals import Interval

FEWEST_FOR_A_TENTH = 10
# The kurtosis that is assumed beforehand, where a normal one is 3, and how many draws that is worth.
# A difference needs less, as the errors of its two sides partly cancel. All three are set by simulation.
_KURTOSIS, _KURTOSIS_IN_A_DIFFERENCE, _KURTOSIS_DRAWS = 9.0, 6.0, 48
# The standard error of the worst tenth's mean for scores with a normal and a heavy tail, in sd / √draws.
_NORMAL_TAIL_ERROR, _HEAVY_TAIL_ERROR = 1.93, 3.0


def checked_draws(*arrays: np.ndarray) -> np.ndarray:
    """The arrays as rows of floats. Refuses any that are not finite scores of the same, and enough, draws."""
    table = np.array(arrays, dtype=float)
    if table.ndim != 2 or table.shape[1] < FEWEST_FOR_A_SPREAD or not np.isfinite(table).all():
        raise ValueError(f"Each array needs a finite score for each of at least {FEWEST_FOR_A_SPREAD} draws.")
    return table


def sd_interval(
    deviations: np.ndarray, df: int, level: float, unseen: float = 0.0, assumed: float = _KURTOSIS
) -> Interval:
    """The standard deviation from deviations with `df` degrees of freedom, by χ² with fewer for heavy tails.

    unseen: if no draw deviates, the size to expect of a deviation that is too rare to have been drawn.
    """
    squares, tail = deviations**2, (1 - level) / 2
    if squares.max() < 1e-20:
        return Interval(0.0, 0.0, unseen * math.sqrt(1 - tail ** (1 / df)))
    seen = float((squares**2).mean() / squares.mean() ** 2)
    kurtosis = max(seen, (df * seen + _KURTOSIS_DRAWS * assumed) / (df + _KURTOSIS_DRAWS))
    # The variance of a variance is (kurtosis − 1) σ⁴ / df, and that of a χ² has 2 in the bracket.
    effective, sd = 2 * df / (kurtosis - 1), math.sqrt(squares.sum() / df)
    low, high = (sd * math.sqrt(effective / chdtri(effective, share)) for share in (tail, 1 - tail))
    return Interval(sd, low, high)


def sd_difference(deviations: np.ndarray, df: int, level: float) -> Interval:
    """The standard deviation of the first row of paired deviations, minus that of the second."""
    unseen = largest_sd(deviations, df)
    first, second = (sd_interval(row, df, level, unseen, _KURTOSIS_IN_A_DIFFERENCE) for row in deviations)
    return difference(first, second, spread_correlation(*deviations))


def largest_sd(deviations: np.ndarray, df: int) -> float:
    return math.sqrt((deviations**2).sum(axis=1).max() / df)


def lowest_tenth(scores: np.ndarray, level: float) -> Interval:
    """The mean of the lowest tenth of all possible draws. With 24, the third lowest counts 0.4 times."""
    ranked, draws = np.sort(scores), len(scores)
    weights = np.clip(draws / 10 - np.arange(draws), 0, 1)
    value = float(np.average(ranked, weights=weights))
    shortfalls = 10 * np.maximum(ranked[np.count_nonzero(weights)] - ranked, 0)

    def reach(least: float, df: float) -> float:
        error = max(shortfalls.std(ddof=1), least * ranked.std(ddof=1)) / math.sqrt(draws)
        return float(stdtrit(df, (1 + level) / 2) * error)

    # Only the draws in the tail tell how far down it goes. Upwards, all the others bound it.
    down, up = reach(_HEAVY_TAIL_ERROR, draws / 10 + 3), reach(_NORMAL_TAIL_ERROR, draws - 1)
    return Interval(value, value - down, value + up)


def difference(first: Interval, second: Interval, correlation: float) -> Interval:
    """First minus second, from their own intervals and their estimates' correlation, by the MOVER rule."""

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0))

    value = first.value - second.value
    down = reach(first.value - first.low, second.high - second.value)
    up = reach(first.high - first.value, second.value - second.low)
    return Interval(value, value - down, value + up)


def spread_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """How two arrays' spreads go together: their squared correlation, taken a standard error lower."""
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    seen = min(float(np.corrcoef(first, second)[0, 1]), 1 - 1e-12)
    return math.tanh(max(math.atanh(max(seen, 0)) - 1 / math.sqrt(len(first) - 3), 0)) ** 2
