"""Which of two arms is steadier on the same draws."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cltune.stats.intervals import Interval
from cltune.stats.spread import (
    FEWEST_FOR_A_TENTH,
    checked_draws,
    difference,
    largest_sd,
    lowest_tenth,
    sd_difference,
    sd_interval,
    spread_correlation,
)

_RARE_SWAPS = 50  # as many swaps are made as leave this many beyond the level


@dataclass(frozen=True)
class Spread:
    """One arm's standard deviation, and the mean of its worst tenth, which is None under ten draws."""

    sd: Interval
    worst_tenth: Interval | None


@dataclass(frozen=True)
class Steadiness:
    """Two arms' spreads, and first minus second in each measure.

    steadier: the arm with the smaller standard deviation, or None if the draws cannot tell. The worst tenth
        has no say in it, as that also moves with the arm's mean.
    """

    first: Spread
    second: Spread
    sd: Interval
    worst_tenth: Interval | None
    steadier: Literal["first", "second"] | None
    draws: int


def spread_of(scores: np.ndarray, level: float = 0.95, direction: int = 1, unseen: float = 0.0) -> Spread:
    """An arm's spread. direction: 1 if more is better, and -1 if less is. unseen: as in `sd_interval`."""
    (scores,) = checked_draws(scores)
    sd = sd_interval(scores - scores.mean(), len(scores) - 1, level, unseen)
    if len(scores) < FEWEST_FOR_A_TENTH:
        return Spread(sd, None)
    worst = lowest_tenth(direction * scores, level)
    return Spread(sd, worst if direction > 0 else worst.negated())


def steadiness(first: np.ndarray, second: np.ndarray, level: float = 0.95, direction: int = 1) -> Steadiness:
    """The comparison of two arms, from their scores on the same draws."""
    table = checked_draws(first, second)
    deviations, df = table - table.mean(axis=1, keepdims=True), table.shape[1] - 1
    one, other = (spread_of(scores, level, direction, largest_sd(deviations, df)) for scores in table)
    sd, chance = sd_difference(deviations, df, level), _gap_by_chance(table, level)
    sd, worst = Interval(sd.value, min(sd.low, sd.value - chance), max(sd.high, sd.value + chance)), None
    if one.worst_tenth and other.worst_tenth:
        worst = difference(one.worst_tenth, other.worst_tenth, spread_correlation(*table))
    steadier: Literal["first", "second"] = "first" if sd.value < 0 else "second"
    return Steadiness(one, other, sd, worst, steadier if sd.sign else None, table.shape[1])


def _gap_by_chance(table: np.ndarray, level: float) -> float:
    """How far apart the standard deviations come if the arms swap scores at random, about their medians.

    Of two arms that collapse equally seldom, one often does so in the draws and the other does not.
    """
    centred = table - np.median(table, axis=1, keepdims=True)
    swapped = np.random.default_rng(0).random((round(_RARE_SWAPS / (1 - level)), table.shape[1])) < 0.5
    one, other = (np.where(swapped, *rows).std(axis=1, ddof=1) for rows in (centred, centred[::-1]))
    # A little more, so that rounding cannot put the observed gap beyond itself.
    return float(np.quantile(np.abs(one - other), level, method="higher")) * (1 + 1e-9)
