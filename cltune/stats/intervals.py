"""Inference on the mean of a seeds × orders table, where both are samples of all that could be drawn.

Runs that share a seed or an order are not independent, so a t test over all runs is too sure of itself.
The model is two-way random effects: value = mean + seed + order + rest. SciPy lacks it.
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
class Estimate:
    """A mean over so many seeds and orders.

    errors: (squared standard error, degrees of freedom) of each t test that must agree. Satterthwaite's
        alone is too narrow when the few orders happen to resemble each other, so the tests on the seeds'
        means and on the orders' means are a floor. Empty for a single run.
    """

    mean: float
    seeds: int
    orders: int
    errors: tuple[tuple[float, float], ...] = ()

    def half_width(self, alpha: float = ALPHA) -> float:
        widths = [stdtrit(df, 1 - alpha / 2) * math.sqrt(variance) for variance, df in self.errors]
        return float(max(widths, default=math.nan))


def crossed_estimate(table: np.ndarray) -> Estimate:
    """The mean of a full (seeds, orders) table. One order speaks for that order only; likewise one seed."""
    seeds, orders = table.shape
    mean = float(table.mean())
    if table.size == 1:
        return Estimate(mean, 1, 1)
    if 1 in table.shape:
        variance = float(table.var(ddof=1))
        return Estimate(mean, seeds, orders, ((variance / table.size, table.size - 1),))
    by_seed, by_order = table.mean(axis=1), table.mean(axis=0)
    seed_square, order_square = orders * float(by_seed.var(ddof=1)), seeds * float(by_order.var(ddof=1))
    rest = float(((table - by_seed[:, None] - by_order + mean) ** 2).sum()) / ((seeds - 1) * (orders - 1))
    errors = [(seed_square / table.size, seeds - 1.0), (order_square / table.size, orders - 1.0)]
    # Satterthwaite's, in which a factor with no variance of its own drops out.
    parts = [part for part in ((seed_square, seeds - 1), (order_square, orders - 1)) if part[0] > rest]
    parts.append((rest * (1 - len(parts)), (seeds - 1) * (orders - 1)))
    if total := sum(square for square, _ in parts):
        errors.append((total / table.size, total**2 / sum(square**2 / df for square, df in parts)))
    return Estimate(mean, seeds, orders, tuple(errors))


def estimate_of(values: Mapping[Any, float] | pd.Series, held: str = "") -> Estimate:
    """The mean of values by seed and order, which need not fill their table.

    held: "seed" or "order", to speak only for those at hand.
    """
    known = {draw: value for draw, value in values.items() if not math.isnan(value)}
    if not known:
        return Estimate(math.nan, 0, 0)
    scores = np.array(list(known.values()), dtype=float)
    seeds, orders = (pd.factorize(np.array(axis, dtype=object))[0] for axis in zip(*known, strict=True))
    shape = int(seeds.max()) + 1, int(orders.max()) + 1
    if len(scores) == math.prod(shape) and not held:
        return crossed_estimate(scores[np.lexsort((orders, seeds))].reshape(shape))
    sampled = [codes for name, codes in (("seed", seeds), ("order", orders)) if name != held]
    sides = [np.bincount(codes, scores) / np.bincount(codes) for codes in sampled]
    errors = tuple((float(side.var(ddof=1)) / len(side), len(side) - 1.0) for side in sides if len(side) > 1)
    return Estimate(float(scores.mean()), *shape, errors)


def unpaired_difference(first: Estimate, second: Estimate) -> Estimate:
    """The difference of unpaired arms. Their variances add, under the fewer degrees of freedom."""
    errors = tuple((a + b, min(df_a, df_b)) for a, df_a in first.errors for b, df_b in second.errors)
    return Estimate(first.mean - second.mean, 0, 0, errors=errors)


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
