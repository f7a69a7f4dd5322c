"""Chooses a setting and scores it with the same number, without the choice flattering the score.

The seeds take turns, and each scores the setting that led on those before it. No seed then has a say in its
own setting, nor in an earlier one's, so a t interval holds. Leaving out one seed at a time would not do: a
lucky setting wins every fold, and equal arms are told apart in up to a third of tables.

Early turns may pick a lesser setting, so this understates an arm's best one, and the winner on all seeds
overstates it. A verdict must hold for both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cltune.stats.intervals import Interval
from cltune.stats.verdicts import Judgement, Rule, look_at_runs, verdict_on

Scores = Sequence[Mapping[Any, float]]


def leaders(merits: np.ndarray, turns: np.ndarray) -> dict[int, int]:
    """By turn, the row that leads on all earlier turns. The first has none.

    merits: (settings, runs), where more is better and NaN was not scored. turns: for each run, from 0.
    """
    found = {}
    for turn in range(1, turns.max(initial=0) + 1):
        seen = merits[:, turns < turn]
        runs = np.isfinite(seen).sum(axis=1)
        if runs.any():
            # Set against the fullest setting, so that none gains by lacking a hard seed.
            gaps = seen - seen[runs.argmax()]
            shared = np.isfinite(gaps).sum(axis=1)
            means = np.nansum(gaps, axis=1) / shared.clip(1)
            found[turn] = int(np.where(2 * shared > runs.max(), means, -np.inf).argmax())
    return found


def look_both_ways(in_turn: Scores, winners: Scores, weights: Sequence[float], rule: Rule) -> Judgement:
    """The look at the scores in turn, with each end as far out as the arms' winners on that side put it."""
    found = look_at_runs(in_turn, weights, rule)

    def favouring(side: int) -> Interval:
        arms = zip(in_turn, winners, weights, strict=True)
        scores = [best if side * weight > 0 else fair for fair, best, weight in arms]
        return look_at_runs(scores, weights, rule).difference

    low = np.minimum(found.difference.low, favouring(-1).low)
    high = np.maximum(found.difference.high, favouring(1).high)
    ends = () if np.isnan(low + high) else (float(low), float(high))
    difference = Interval(found.difference.value, *ends)
    return replace(found, difference=difference, verdict=verdict_on(difference, rule.margin))
