"""Inference on the mean of a seeds × orders table, where both are samples of all that could be drawn.

Runs that share a seed or an order are not independent, so a t test over all runs is too sure of itself.
The model is two-way random effects: value = mean + seed + order + rest. SciPy has neither it nor Holm's
correction; the t distribution is SciPy's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8
MOST_RUNS = 10_000


@dataclass(frozen=True)
class Estimate:
    """A mean, with the variance that seeds, orders and the rest each add to one run.

    errors: (squared standard error, degrees of freedom) of each t test that must agree. Satterthwaite's
        alone is too narrow when the few orders happen to resemble each other, so the tests on the seeds'
        means and on the orders' means are a floor. Empty for a single run.
    """

    mean: float
    seeds: int
    orders: int
    components: tuple[float, float, float] = (0.0, 0.0, 0.0)
    errors: tuple[tuple[float, float], ...] = ()

    def half_width(self, alpha: float = ALPHA) -> float:
        widths = [stdtrit(df, 1 - alpha / 2) * math.sqrt(variance) for variance, df in self.errors]
        return float(max(widths, default=math.nan))

    def p_value(self) -> float:
        """Two-sided, against a mean of zero."""
        if self.errors and self.mean == 0:
            return 1.0
        tails = [2 * stdtr(df, -abs(self.mean) / math.sqrt(var)) if var else 0.0 for var, df in self.errors]
        return float(max(tails, default=math.nan))


def crossed_estimate(table: np.ndarray) -> Estimate:
    """From a full (seeds, orders) table. With one order it speaks for that order only; likewise one seed."""
    seeds, orders = table.shape
    mean = float(table.mean())
    if table.size == 1:
        return Estimate(mean, 1, 1)
    if 1 in table.shape:
        variance = float(table.var(ddof=1))
        return Estimate(mean, seeds, orders, (0.0, 0.0, variance), ((variance / table.size, table.size - 1),))
    by_seed, by_order = table.mean(axis=1), table.mean(axis=0)
    seed_square, order_square = orders * float(by_seed.var(ddof=1)), seeds * float(by_order.var(ddof=1))
    rest = float(((table - by_seed[:, None] - by_order + mean) ** 2).sum()) / ((seeds - 1) * (orders - 1))
    components = (max(seed_square - rest, 0.0) / orders, max(order_square - rest, 0.0) / seeds, rest)
    errors = [(seed_square / table.size, seeds - 1.0), (order_square / table.size, orders - 1.0)]
    if any(components):
        combined, df = _satterthwaite(components, np.array(seeds), np.array(orders))
        errors.append((float(combined), float(df)))
    return Estimate(mean, seeds, orders, components, tuple(errors))


def unpaired_difference(first: Estimate, second: Estimate) -> Estimate:
    """For arms with no runs in common: the variances add, under the fewer degrees of freedom."""
    errors = tuple((a + b, min(df_a, df_b)) for a, df_a in first.errors for b, df_b in second.errors)
    return Estimate(first.mean - second.mean, 0, 0, errors=errors)


def design_to_detect(estimate: Estimate, alpha: float) -> tuple[int, int] | None:
    """The (seeds, orders) with fewest runs to detect a difference of the size seen, four times in five."""
    sizes = np.unique(np.geomspace(1, MOST_RUNS, 100).astype(int))
    seeds, orders = np.meshgrid(
        *(
            np.append(count, sizes[sizes > count]) if count > 1 else [1]
            for count in (estimate.seeds, estimate.orders)
        )
    )
    larger = (seeds * orders > estimate.seeds * estimate.orders) & (seeds * orders <= MOST_RUNS)
    seeds, orders = seeds[larger], orders[larger]
    if 1 in (estimate.seeds, estimate.orders):
        tests = [(estimate.components[2] / (seeds * orders), seeds * orders - 1)]
    else:
        seed, order, rest = estimate.components
        tests = [
            _satterthwaite(estimate.components, seeds, orders),
            ((seed + rest / orders) / seeds, seeds - 1),
            ((order + rest / seeds) / orders, orders - 1),
        ]
    needed = np.max(
        [(stdtrit(df, 1 - alpha / 2) + stdtrit(df, POWER)) * var**0.5 for var, df in tests], axis=0
    )
    enough = needed <= abs(estimate.mean)
    if not enough.any():
        return None
    best = np.argmin((seeds * orders)[enough])
    return int(seeds[enough][best]), int(orders[enough][best])


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values. NaN stands for no test: it stays NaN and does not count."""
    values = np.array(p_values, dtype=float)
    tested = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
    values[tested] = np.minimum(np.maximum.accumulate(values[tested] * np.arange(len(tested), 0, -1)), 1)
    return values.tolist()


def full_block(values: pd.Series) -> np.ndarray:
    """An array with an axis per index level, less its emptiest slices until nothing is missing."""
    values = values.dropna()
    if values.empty:
        return np.empty((0,) * values.index.nlevels)
    codes = [pd.factorize(values.index.get_level_values(axis))[0] for axis in range(values.index.nlevels)]
    table = np.full([code.max() + 1 for code in codes], np.nan)
    table[tuple(codes)] = values.to_numpy(dtype=float)
    while (missing := np.isnan(table)).any():
        shares = [
            np.moveaxis(missing, axis, 0).reshape(n, -1).mean(axis=1) for axis, n in enumerate(table.shape)
        ]
        axis = max((a for a in range(table.ndim) if table.shape[a] > 1), key=lambda a: shares[a].max())
        table = np.delete(table, shares[axis].argmax(), axis=axis)
    return table


def _satterthwaite(
    components: tuple[float, float, float], seeds: np.ndarray, orders: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variance of the mean and its degrees of freedom. A factor with no variance drops out."""
    seed, order, rest = components
    seed_square = (orders * seed + rest) * (seed > 0)
    order_square = (seeds * order + rest) * (order > 0)
    rest_square = rest * (1 - (seed > 0) - (order > 0))
    total = seed_square + order_square + rest_square
    spread = (
        seed_square**2 / (seeds - 1)
        + order_square**2 / (orders - 1)
        + rest_square**2 / ((seeds - 1) * (orders - 1))
    )
    return total / (seeds * orders), total**2 / spread
