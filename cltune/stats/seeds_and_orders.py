"""How far seeds, orders and luck move a score. Luck is what belongs to one seed with one order."""

import math
from dataclasses import dataclass, field

import numpy as np

from cltune.results.plans import FEWEST_FOR_A_SPREAD
from cltune.stats.intervals import ALPHA, Interval, independent_estimate, mean_squares
from cltune.stats.spread import checked_draws, largest_sd, sd_interval

SOURCES = ("seed", "order", "luck")
_SIMULATED = 4000


@dataclass(frozen=True)
class SeedsAndOrders:
    """seed_sd, order_sd: with the other held, so each has the luck in it. None where only one was run.

    shares: by source, in percent of the variance. Empty unless seeds were crossed with orders.
    """

    seed_sd: Interval | None
    order_sd: Interval | None
    shares: dict[str, Interval] = field(default_factory=dict)

    @property
    def larger(self) -> str | None:
        """Which of seed and order is shown to have the larger share."""
        pairs = (("seed", "order"), ("order", "seed")) if self.shares else ()
        return next((one for one, other in pairs if self.shares[one].low > self.shares[other].high), None)


def from_table(table: np.ndarray) -> SeedsAndOrders:
    """From a full (seeds, orders) table. The same seeds meet every order, so each counts only once."""
    deviations = [
        (table - table.mean(axis, keepdims=True)).ravel() * math.sqrt(count / max(count - 1, 1))
        for axis, count in enumerate(table.shape)
    ]
    seed, order = (_sd(np.array(deviations), row, count - 1) for row, count in enumerate(table.shape))
    return SeedsAndOrders(
        seed, order, shares(table) if seed and order and np.ptp(table) > 1e-11 * np.abs(table).max() else {}
    )


def from_repeats(base: np.ndarray, other_seed: np.ndarray, other_order: np.ndarray) -> SeedsAndOrders:
    """From each draw with a fresh seed and with a fresh order, which is what storage format 4 has."""
    table = checked_draws(base, other_seed, other_order)
    # A difference of two runs has twice the variance of one, and a mean that is known to be zero.
    changes = (table[1:] - table[0]) / math.sqrt(2)
    return SeedsAndOrders(_sd(changes, 0, len(base)), _sd(changes, 1, len(base)))


def _sd(deviations: np.ndarray, row: int, df: int) -> Interval | None:
    """deviations: a row for seeds and one for orders, whose mean squares are the two variances."""
    if not df:
        return None
    scaled = deviations * math.sqrt(df / deviations.shape[1])
    found = sd_interval(scaled[row], df, 1 - ALPHA, largest_sd(scaled, df))
    return found if df + 1 >= FEWEST_FOR_A_SPREAD else Interval(found.value)


def shares(table: np.ndarray) -> dict[str, Interval]:
    """By two-way random effects. The intervals are generalised ones, from each mean square's χ².

    A few bad orders or runs among many good ones give heavier tails than the χ² knows. So the squares count
    for only a part of their degrees of freedom, which is set by simulation.
    """
    (seeds, orders), squares = table.shape, np.array(mean_squares(table))
    dfs = np.array([0.4 * (seeds - 1), 0.4 * (orders - 1), (seeds - 1) * (orders - 1) / 3])
    plausible = squares * dfs / np.random.default_rng(0).chisquare(dfs, (_SIMULATED, 3))

    def split(squares: np.ndarray) -> np.ndarray:
        seed, order, luck = squares.T
        variances = np.array([(seed - luck) / orders, (order - luck) / seeds, luck]).clip(0)
        return 100 * variances / variances.sum(axis=0)

    lows, highs = np.quantile(split(plausible), [ALPHA / 2, 1 - ALPHA / 2], axis=1)
    ends = zip(SOURCES, split(squares).tolist(), lows.tolist(), highs.tolist(), strict=True)
    return {name: Interval(value, min(low, value), max(high, value)) for name, value, low, high in ends}


def stands_out(table: np.ndarray, order: int) -> int:
    """-1 or 1 if this column of a full (seeds, orders) table is shown to be below or above the others' mean.

    It may have been picked for its scores, so all the orders share the level.
    """
    if table.shape[1] < 2:
        return 0
    gaps = (table[:, order] - np.delete(table, order, axis=1).mean(axis=1)).round(10)
    return independent_estimate(gaps).interval(ALPHA / table.shape[1]).sign
