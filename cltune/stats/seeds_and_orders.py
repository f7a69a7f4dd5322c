"""Whether seeds or orders move a score more."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cltune.results.plans import FEWEST_FOR_A_SPREAD
from cltune.stats.intervals import Interval
from cltune.stats.spread import checked_draws, largest_sd, sd_difference, sd_interval


@dataclass(frozen=True)
class SeedsAndOrders:
    """The standard deviation over seeds with the order held, and over orders with the seed held.

    Luck that belongs to one seed with one order is in both, since either change brings new luck. So their
    squares do not add up to the whole variance, and differ only by what seeds or orders do by themselves.
    Each is None where only one was run. larger: None if the runs cannot tell.
    """

    seed_sd: Interval | None
    order_sd: Interval | None
    larger: Literal["seed", "order"] | None


def from_repeats(base: np.ndarray, other_seed: np.ndarray, other_order: np.ndarray) -> SeedsAndOrders:
    """From each draw's score, and its scores with a fresh seed and with a fresh order."""
    table = checked_draws(base, other_seed, other_order)
    # A difference of two runs has twice the variance of one, and a mean that is known to be zero.
    return _compared((table[1:] - table[0]) / math.sqrt(2), (len(base), len(base)))


def from_table(table: np.ndarray) -> SeedsAndOrders:
    """From a full (seeds, orders) table. The same seeds meet every order, so each counts only once."""
    deviations = [
        (table - table.mean(axis, keepdims=True)).ravel() * math.sqrt(count / max(count - 1, 1))
        for axis, count in enumerate(table.shape)
    ]
    return _compared(np.array(deviations), (table.shape[0] - 1, table.shape[1] - 1))


def _compared(deviations: np.ndarray, dfs: tuple[int, int], level: float = 0.95) -> SeedsAndOrders:
    """deviations: a row for seeds and one for orders, whose mean squares are the two variances."""

    def worth(df: int) -> np.ndarray:
        return deviations * math.sqrt(df / deviations.shape[1])

    def sd(row: int, df: int) -> Interval:
        found = sd_interval(worth(df)[row], df, level, largest_sd(worth(df), df))
        return found if df + 1 >= FEWEST_FOR_A_SPREAD else Interval(found.value)

    seed, order = (sd(row, df) if df else None for row, df in enumerate(dfs))
    # With few draws that are not ties, chance alone puts all of them on one side too often.
    df = min(dfs)
    untied = min(int(np.count_nonzero(~np.isclose(*np.abs(deviations)))), df)
    sign = sd_difference(worth(df), df, level).sign if 2.0 ** (1 - untied) <= 1 - level else 0
    return SeedsAndOrders(seed, order, None if not sign else "seed" if sign > 0 else "order")
