"""The one rule that drops a poor setting, in a race and among rivals.

`merits` has a row for each setting and a column for each run. More is better, and NaN was not scored.
benchmarks/verdicts/ measures what the rule loses and saves. On the grids of racing.toml there, a race took
36% of a grid's runs, where Optuna's WilcoxonPruner took 49%.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

_CONFIDENCE = 0.98
# A few runs often miss the rare bad one. So each setting starts with an imagined deviation of this many
# points, worth this many degrees of freedom, which also lets a single run drop a hopeless setting.
_PRIOR_DEVIATION, _PRIOR_DF = 4.0, 2


def leading(merits: np.ndarray, winner: int, able: np.ndarray) -> int:
    """The best of the settings that are able to win, each set against the winner on the runs they share."""
    gaps = merits - merits[winner]
    means = np.nansum(gaps, axis=1) / np.isfinite(gaps).sum(axis=1).clip(1)
    best = int(np.where(able, means, -np.inf).argmax())
    return best if able[best] and means[best] > 1e-9 else winner


def not_ruled_out(
    merits: np.ndarray, leader: int, margin: float, shared: Sequence[np.ndarray] = (), total: float = math.inf
) -> dict[int, float]:
    """The settings that may yet be half a margin ahead of the leader, and by how much; the likeliest first.

    shared: for seeds and for orders, a code for each run. Runs with one code count as one.
    total: the runs of a full grid, if only those are in question and not all that could be drawn.
    """
    means, leads = {}, {}
    for row, gaps in enumerate(merits - merits[leader]):
        known = np.isfinite(gaps)
        if row == leader or not known.any():
            continue
        mean, unknown = gaps[known].mean(), 1 - known.sum() / total
        clusters = [codes[known] for codes in shared if np.ptp(codes[known])] or [np.arange(known.sum())]
        reach = max(_reach(gaps[known] - mean, codes) for codes in clusters)
        if (lead := mean + reach * math.sqrt(unknown)) > margin / 2:
            means[row], leads[row] = mean, lead
    return {row: leads[row] for row in sorted(means, key=lambda row: -means[row])}


def _reach(deviations: np.ndarray, codes: np.ndarray) -> float:
    """How far above its estimate the true mean may lie, by a cluster-robust t bound."""
    clusters = np.count_nonzero(np.bincount(codes))
    squares = (np.bincount(codes, deviations) ** 2).sum() * clusters / max(clusters - 1, 1)
    error = math.sqrt(squares + _PRIOR_DEVIATION**2) / len(deviations)
    return float(stdtrit(clusters - 1 + _PRIOR_DF, _CONFIDENCE)) * error
