"""The exact sums of squares of a full table."""

from itertools import combinations

import numpy as np


def decompose(table: np.ndarray) -> dict[tuple[int, ...], float]:
    """The share of each axis and each pair of axes. With more than two axes, () holds the rest."""
    centred = table - table.mean()
    total = float((centred**2).mean())
    effects: dict[tuple[int, ...], np.ndarray] = {}
    for axes in (*combinations(range(table.ndim), 1), *combinations(range(table.ndim), 2)):
        others = tuple(axis for axis in range(table.ndim) if axis not in axes)
        effects[axes] = centred.mean(axis=others, keepdims=True)
        if len(axes) == 2:
            effects[axes] = effects[axes] - effects[axes[:1]] - effects[axes[1:]]
    shares = {axes: float((effect**2).mean()) / total for axes, effect in effects.items()}
    if table.ndim > 2:
        shares[()] = max(1 - sum(shares.values()), 0.0)
    return shares
