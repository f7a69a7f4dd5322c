"""Whether an arm's winner lies at an end of its search, so that a better value may lie beyond."""

import math

from cltune.results.arms import ArmRuns
from cltune.results.scores import COSTS
from cltune.results.table import is_weight, level

# The step between the values of λ in LUNCH's paper.
PAPER_FACTOR = 4.0
# The part of a sampled range, at either end, that counts as its edge.
SAMPLED_EDGE = 0.05


def open_edge(arm: ArmRuns, key: str, margin: float) -> tuple[str, list[float]] | None:
    """The same as `beyond_edge`, if searching further could pay.

    More of a budget always wins, and a key that moved the objective by under half the margin never will.
    """
    if arm.info.is_budget(key) or not (edge := beyond_edge(arm, key)):
        return None
    behind = arm.behind(arm.objective).reindex(arm.along(key).index)
    flat = arm.objective not in COSTS and len(behind) > 1 and (behind.abs() < margin / 2).all()
    return None if flat else edge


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
