"""How much an arm's score depends on a loss weight near the value chosen for it."""

import math
from dataclasses import dataclass

import pandas as pd

from cltune.analysis.arms import ArmRuns, finished, is_weight
from cltune.scores import score_of

PAPER_FACTOR = 4.0
TOLERANCE = 1.0


@dataclass(frozen=True, eq=False)
class Robustness:
    """chosen: the winning λ. low, high: the range within one point of it on validation data.
    open_ended: that range reaches an end of what was tried, so it may be wider.
    factor, neighbours: k, and the finished runs at λ/k, λ and kλ; none where that was not run.
    """

    arm: ArmRuns
    key: str
    chosen: float
    low: float
    high: float
    open_ended: bool
    factor: float
    neighbours: tuple[pd.DataFrame, ...]


def robustness(arm: ArmRuns) -> list[Robustness]:
    """One for each searched loss weight with at least two values to compare."""
    found = []
    for key in filter(is_weight, arm.keys):
        trials = arm.along(key)
        trials = trials[trials.index.isin(arm.ranking.index)]
        if (
            trials[arm.score].notna().all()
            and trials[key].nunique() > 1
            and not any(isinstance(value, str) for value in trials[key])
        ):
            found.append(_around_winner(arm, key, trials.sort_values(key)))
    return found


def _around_winner(arm: ArmRuns, key: str, trials: pd.DataFrame) -> Robustness:
    values = trials[key].astype(float).tolist()
    at = trials.index.get_loc(arm.winner)
    merit = score_of(arm.score).direction * arm.values(arm.score)[trials.index].to_numpy()
    close = merit >= merit[at] - TOLERANCE
    first = last = at
    if arm.sliceable(key):
        while first > 0 and close[first - 1]:
            first -= 1
        while last < len(values) - 1 and close[last + 1]:
            last += 1
    elif close.any():
        # A neighbour may be poor because of another key, so it does not end the range.
        first, last = close.nonzero()[0][[0, -1]]
    chosen = values[at]
    factor = _factor(values, chosen) if arm.info.sampler == "grid" else math.nan
    runs = finished(arm.search)
    neighbours = tuple(
        runs[runs["trial"].isin(trials.index[[_same(value, target) for value in values]])]
        for target in (chosen / factor, chosen, chosen * factor)
    )
    open_ended = bool(first == 0 or last == len(values) - 1)
    return Robustness(arm, key, chosen, values[first], values[last], open_ended, factor, neighbours)


def _factor(values: list[float], chosen: float) -> float:
    """The k with most neighbours on the grid: LUNCH's 4 if that is one of them, or else the smallest."""
    factors = {
        max(value / chosen, chosen / value) for value in values if value and chosen and value != chosen
    }

    def preference(factor: float) -> tuple[int, bool, float]:
        sides = sum(_same(value, chosen * factor) or _same(value, chosen / factor) for value in values)
        return sides, _same(factor, PAPER_FACTOR), -factor

    return max(factors, key=preference, default=math.nan)


def _same(value: float, target: float) -> bool:
    """Loose enough for a grid that writes a third as 0.333."""
    return math.isclose(value, target, rel_tol=2e-3)
