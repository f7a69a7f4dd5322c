"""Whether seeds or orders move a score more."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cltune.stats.robustness.spread import (
    Interval,
    checked_draws,
    largest_sd,
    sd_difference,
    sd_interval,
)


@dataclass(frozen=True)
class SeedsAndOrders:
    """The standard deviation over seeds with the order held, and over orders with the seed held.

    Luck that belongs to one seed with one order is in both, since either change brings new luck. So their
    squares do not add up to the whole variance, and differ only by what seeds or orders do by themselves.
    larger: None if the draws cannot tell.
    """

    seed_sd: Interval
    order_sd: Interval
    larger: Literal["seed", "order"] | None
    draws: int


def seeds_and_orders(
    base: np.ndarray, other_seed: np.ndarray, other_order: np.ndarray, level: float = 0.95
) -> SeedsAndOrders:
    """The two spreads, from each draw's score and its scores with a fresh seed and with a fresh order."""
    table = checked_draws(base, other_seed, other_order)
    # A difference of two runs has twice the variance of one, and a mean that is known to be zero.
    changes, draws = (table[1:] - table[0]) / math.sqrt(2), table.shape[1]
    seed, order = (sd_interval(change, draws, level, largest_sd(changes, draws)) for change in changes)
    # With few draws that are not ties, chance alone puts all of them on one side too often.
    untied = np.count_nonzero(~np.isclose(*np.abs(changes)))
    sign = sd_difference(changes, draws, level).sign if 2.0 ** (1 - int(untied)) <= 1 - level else 0
    return SeedsAndOrders(seed, order, None if not sign else "seed" if sign > 0 else "order", draws)
