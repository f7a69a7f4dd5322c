"""The test for a fixed set of runs: one t interval, which allows for runs that share a seed or an order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cltune.report.rows import DRAW
from cltune.stats.intervals import Estimate, estimate_of, unpaired_difference
from cltune.stats.sequential import Judgement, Rule, verdict_of

FEWEST_FOR_A_LOOK = 3


def look_once(arms: Sequence[Mapping[Any, float]], weights: Sequence[float], rule: Rule) -> Judgement:
    """The verdict on a weighted sum of arms' scores, by seed and order. They are paired if most can be."""
    scores = [{draw: value for draw, value in own.items() if not math.isnan(value)} for own in arms]
    shared, fewest = [draw for draw in scores[0] if all(draw in own for own in scores)], min(map(len, scores))
    if 2 * len(shared) <= fewest:
        if not fewest or scores[2:]:
            return Judgement(0, basis="runs at hand")
        return replace(_judged(unpaired_difference(*map(estimate_of, scores)), fewest, rule), paired=False)
    # Rounding keeps the arithmetic's own error from being taken for a consistent effect.
    sums = np.dot(weights, [[own[draw] for draw in shared] for own in scores]).round(10)
    differences = dict(zip(shared, sums, strict=True))
    found = _judged(estimate := estimate_of(differences), len(shared), rule)
    # Two orders say almost nothing about other orders, but may tell much about those two. Likewise seeds.
    for held, count in zip(DRAW, (estimate.seeds, estimate.orders), strict=True):
        if found.verdict == "undecided" and count == 2 < len(shared):
            narrow = _judged(estimate_of(differences, held), len(shared), rule).verdict
            found = replace(found, narrow=(held, narrow)) if narrow in ("better", "worse") else found
    return found


def look_at_draws(differences: np.ndarray, rule: Rule) -> Judgement:
    """The same for independent draws, where it is the paired t interval."""
    found = look_once([{(draw, 0): value for draw, value in enumerate(differences)}], [1], rule)
    return replace(found, basis="fixed draws")


def _judged(estimate: Estimate, runs: int, rule: Rule) -> Judgement:
    reach = estimate.half_width(rule.level) if runs >= FEWEST_FOR_A_LOOK else math.nan
    low, high = max(estimate.mean - reach, -rule.bound), min(estimate.mean + reach, rule.bound)
    found = Judgement(runs, estimate.mean, low, high, basis="runs at hand")
    return replace(found, verdict=verdict_of(found, rule))
