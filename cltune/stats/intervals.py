"""The one interval for a mean, which allows for skew and for runs that share a seed or an order.

Such runs are not independent, so a t test over all of them is too sure of itself. The model is two-way
random effects: value = mean + seed + order + rest. SciPy lacks it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

ALPHA = 0.05
_SPARSEST = 10  # places for each value, above which a large table is no crossed design


@dataclass(frozen=True)
class Interval:
    """An estimate, and the ends of its confidence interval. They are NaN if there is none."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, and otherwise 0."""
        if self.low > 0:
            return 1
        return -1 if self.high < 0 else 0

    def within(self, low: float, high: float) -> "Interval":
        """Cut off where the possible values end."""
        low, high = min(low, self.value), max(high, self.value)
        return Interval(self.value, max(self.low, low), min(self.high, high))

    def negated(self) -> "Interval":
        return Interval(0.0 - self.value, 0.0 - self.high, 0.0 - self.low)


@dataclass(frozen=True)
class Estimate:
    """A mean, and what its interval is made from.

    errors: (squared standard error, degrees of freedom) of each t test that must agree. Satterthwaite's
        alone is too narrow when the few orders happen to resemble each other, so the tests on the seeds'
        means and on the orders' means are a floor. Empty for a single run.
    skew: of the mean. draws: how many of its runs are independent of each other.
    """

    mean: float
    errors: tuple[tuple[float, float], ...] = ()
    skew: float = 0.0
    draws: int = 1

    def interval(self, level: float = ALPHA) -> Interval:
        """Student's, stretched on the side of the long tail by the Cornish-Fisher term.

        The other side is not drawn in: where both arms can collapse, the skew seen is often an accident.
        """
        near, far = [], []
        for variance, df in self.errors:
            t, error = -float(stdtrit(df, level / 2)), math.sqrt(variance)
            near.append(t * error)
            far.append((t + abs(self.skew) * (2 * t**2 + 1) / 6) * error)
        below, above = (near, far) if self.skew > 0 else (far, near)
        low, high = self.mean - max(below, default=math.nan), self.mean + max(above, default=math.nan)
        return Interval(self.mean, low, high)


def independent_estimate(values: np.ndarray) -> Estimate:
    """The mean of independent draws."""
    if (draws := len(values)) < 2:
        return Estimate(float(values[0]) if draws else math.nan, draws=draws)
    error = float(values.var(ddof=1)) / draws, draws - 1
    return Estimate(float(values.mean()), (error,), _skew_of_mean(values), draws)


def mean_squares(table: np.ndarray) -> tuple[float, float, float]:
    """Those of the seeds, the orders and the rest, in a full (seeds, orders) table."""
    (seeds, orders), by_seed, by_order = table.shape, table.mean(axis=1), table.mean(axis=0)
    rest = ((table - by_seed[:, None] - by_order + table.mean()) ** 2).sum() / ((seeds - 1) * (orders - 1))
    return orders * float(by_seed.var(ddof=1)), seeds * float(by_order.var(ddof=1)), float(rest)


def crossed_estimate(table: np.ndarray) -> Estimate:
    """The mean of a full (seeds, orders) table. One order speaks for that order only; likewise one seed."""
    if 1 in table.shape:
        return independent_estimate(table.ravel())
    (seeds, orders), mean = table.shape, float(table.mean())
    seed_square, order_square, rest = mean_squares(table)
    errors = [(seed_square / table.size, seeds - 1.0), (order_square / table.size, orders - 1.0)]
    # Satterthwaite's, in which a factor with no variance of its own drops out.
    parts = [part for part in ((seed_square, seeds - 1), (order_square, orders - 1)) if part[0] > rest]
    parts.append((rest * (1 - len(parts)), (seeds - 1) * (orders - 1)))
    if total := sum(square for square, _ in parts):
        errors.append((total / table.size, total**2 / sum(square**2 / df for square, df in parts)))
    return Estimate(mean, tuple(errors), _skew_of_mean(table.ravel()), min(seeds, orders))


def estimate_of(values: Mapping[Any, float] | pd.Series) -> Estimate:
    """The mean of values by seed and order, which need not fill their table."""
    known = {draw: value for draw, value in values.items() if not math.isnan(value)}
    if not known:
        return Estimate(math.nan, draws=0)
    scores = np.array(list(known.values()), dtype=float)
    seeds, orders = (pd.factorize(np.array(axis, dtype=object))[0] for axis in zip(*known, strict=True))
    shape = int(seeds.max()) + 1, int(orders.max()) + 1
    if len(scores) == math.prod(shape):
        return crossed_estimate(scores[np.lexsort((orders, seeds))].reshape(shape))
    sides = (np.bincount(codes, scores) / np.bincount(codes) for codes in (seeds, orders))
    errors = tuple(error for side in sides for error in independent_estimate(side).errors)
    return Estimate(float(scores.mean()), errors, _skew_of_mean(scores), min(shape))


def unpaired_difference(first: Estimate, second: Estimate) -> Estimate:
    """The difference of unpaired arms. Their variances add, under the fewer degrees of freedom."""
    errors = tuple((a + b, min(df_a, df_b)) for a, df_a in first.errors for b, df_b in second.errors)
    one, other = (max((variance for variance, _ in own.errors), default=0.0) for own in (first, second))
    third_moment = first.skew * one**1.5 - second.skew * other**1.5
    skew = third_moment / (one + other) ** 1.5 if third_moment else 0.0
    return Estimate(first.mean - second.mean, errors, skew, min(first.draws, second.draws))


def _skew_of_mean(values: np.ndarray) -> float:
    centred = values - values.mean()
    squares = float(centred @ centred)
    return float(centred**2 @ centred) / squares**1.5 if squares > 1e-18 * len(values) else 0.0


def full_block(values: pd.Series) -> np.ndarray:
    """An array with an axis per index level, less its emptiest slices until nothing is missing."""
    values = values.dropna()
    if values.empty:
        return np.empty((0,) * values.index.nlevels)
    codes = [pd.factorize(values.index.get_level_values(axis))[0] for axis in range(values.index.nlevels)]
    if math.prod(int(code.max()) + 1 for code in codes) > max(_SPARSEST * len(values), 10_000):
        return np.empty((0,) * values.index.nlevels)
    table = np.full([code.max() + 1 for code in codes], np.nan)
    table[tuple(codes)] = values.to_numpy(dtype=float)
    while (missing := np.isnan(table)).any():
        shares = [
            np.moveaxis(missing, axis, 0).reshape(n, -1).mean(axis=1) for axis, n in enumerate(table.shape)
        ]
        axis = max((a for a in range(table.ndim) if table.shape[a] > 1), key=lambda a: shares[a].max())
        emptiest = np.argsort(-shares[axis], kind="stable")[: 1 + len(shares[axis]) // 100]
        table = np.delete(table, emptiest[shares[axis][emptiest] > 0], axis=axis)
    return table
