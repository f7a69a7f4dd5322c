"""How much an arm's score depends on a loss weight near the value chosen for it."""

import math
from dataclasses import dataclass

import pandas as pd

from cltune.report.arms import ArmRuns
from cltune.report.rows import finished, is_weight, level

PAPER_FACTOR = 4.0
# The part of a sampled range, at either end, that counts as its edge.
SAMPLED_EDGE = 0.05


@dataclass(frozen=True, eq=False)
class Plateau:
    """An arm's scores around its choice of one loss weight.

    chosen: the winning λ. low, high: the range within the margin of it on validation data.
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


def plateaus(arm: ArmRuns, margin: float = 1.0) -> list[Plateau]:
    """One for each searched loss weight with at least two values to compare."""
    found = []
    for key in arm.weights:
        trials = arm.along(key)
        trials = trials[trials.index.isin(arm.compared.index)]
        if (
            trials[arm.score].notna().all()
            and trials[key].nunique() > 1
            and not any(isinstance(value, str) for value in trials[key])
        ):
            found.append(_around_winner(arm, key, trials.sort_values(key), margin))
    return found


def _around_winner(arm: ArmRuns, key: str, trials: pd.DataFrame, margin: float) -> Plateau:
    values = trials[key].astype(float).tolist()
    at = trials.index.get_loc(arm.winner)
    close = arm.behind(arm.score)[trials.index].to_numpy() <= margin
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
    factor = _factor(values, chosen) if arm.info.gridded else math.nan
    runs = finished(arm.search)
    neighbours = tuple(
        runs[runs["trial"].isin(trials.index[[_same(value, target) for value in values]])]
        for target in (chosen / factor, chosen, chosen * factor)
    )
    open_ended = bool(first == 0 or last == len(values) - 1)
    return Plateau(arm, key, chosen, values[first], values[last], open_ended, factor, neighbours)


def beyond_edge(arm: ArmRuns, key: str) -> tuple[str, list[float]] | None:
    """If the chosen value lies at an end of the search: which end, and the next two values beyond it."""
    chosen, space = arm.trials.at[arm.winner, key], arm.info.space[key]
    if isinstance(space, dict):
        values, reach, geometric = [space["low"], space["high"]], SAMPLED_EDGE, space.get("log")
    else:
        values, reach = sorted(value for value in map(level, space) if not isinstance(value, str)), 0.0
        geometric = is_weight(key) or (len(values) > 2 and values[0] > 0 and values[-1] >= 4 * values[0])
    # Two values of an ordinary key are a switch, not a range.
    if isinstance(chosen, str) or len(values) < (2 if is_weight(key) or reach else 3):
        return None
    scale = math.log if reach and geometric else float
    position = (scale(chosen) - scale(values[0])) / (scale(values[-1]) - scale(values[0]))
    if reach < position < 1 - reach or chosen == 0:  # nothing lies below zero
        return None
    side, (inner, end) = ("upper", values[-2:]) if position > 0.5 else ("lower", values[1::-1])
    ratio = end / inner if inner and not reach else PAPER_FACTOR ** (1 if side == "upper" else -1)
    further = [end * ratio**step if geometric else end + step * (end - inner) for step in (1, 2)]
    return side, [float(f"{value:.6g}") for value in further if value > 0]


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
