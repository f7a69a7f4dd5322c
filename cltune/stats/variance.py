"""Where an arm's variance comes from: the exact sums of squares of its settings × seeds × orders table."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cltune.report.arms import ArmRuns
from cltune.report.rows import DRAW, finished
from cltune.stats.intervals import full_block

SETTINGS = "settings"
REST = "the rest"


@dataclass(frozen=True, eq=False)
class VarianceShares:
    """An arm's variance by its sources. shares: by source, summing to 1. runs: how many the table holds."""

    arm: ArmRuns
    shares: dict[str, float]
    sd: float
    runs: int


def variance_shares(arm: ArmRuns) -> VarianceShares | None:
    """The shares, or None if nothing varies. Keys that are not crossed count together as "settings"."""
    if arm.uneven:  # its table is full only in the first draw, which would credit all to λ
        return None
    rows = finished(arm.search)
    factors = {key: key for key in arm.keys}
    crossed = arm.search["trial"].nunique() == math.prod(arm.search[key].nunique() for key in arm.keys)
    if not crossed:
        factors = {"trial": SETTINGS}
    table = full_block(rows.set_index([*factors, *DRAW])[arm.score])
    if table.size < 2 or np.ptp(table) == 0:
        return None
    names = [name for name, size in zip([*factors.values(), *DRAW], table.shape, strict=True) if size > 1]
    several_keys = len(set(names) - set(DRAW)) > 1
    shares: dict[str, float] = {}
    for axes, share in decompose(table.squeeze()).items():
        parts = [names[axis] for axis in axes]
        if len(parts) == 2 and several_keys and parts[0] not in DRAW and parts[1] in DRAW:
            parts[0] = SETTINGS
        source = " × ".join(parts) or REST
        shares[source] = shares.get(source, 0.0) + share
    return VarianceShares(arm, shares, float(table.std(ddof=1)), table.size)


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


def variance_sources(found: list[VarianceShares]) -> list[str]:
    sources = dict.fromkeys(source for item in found for source in item.shares)
    return sorted(sources, key=lambda s: (s == REST, " × " in s, len(set(DRAW) & set(s.split(" × ")))))
