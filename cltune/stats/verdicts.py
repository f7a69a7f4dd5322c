"""What a verdict is, and the verdict from one look at a fixed set of runs. `sequential` has the other kind.

Few draws cannot show a rare collapse, and no interval mends that. So a verdict is about the mean apart from
collapses below a rate that it states. docs/verdicts.md has how often it is then false.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from cltune.stats.intervals import (
    ALPHA,
    Estimate,
    Interval,
    estimate_of,
    independent_estimate,
    unpaired_difference,
)

FEWEST_FOR_A_LOOK = 3
RAREST_COLLAPSE = 0.02
_NO_ESTIMATE, _NO_INTERVAL = Estimate(math.nan), Interval(math.nan)

Verdict = Literal["better", "worse", "equivalent", "undecided"]
# The exported name of the sequential kind is "mean".
Basis = Literal["mean", "one look"]


@dataclass(frozen=True)
class Collapse:
    """A way to collapse. shift: how far one collapsed run moves a difference. rarest: the lowest rate."""

    shift: float
    rarest: float = RAREST_COLLAPSE


@dataclass(frozen=True)
class Rule:
    """What a verdict must meet. comparisons: how many share the 5%. bound: the largest difference."""

    margin: float = 1.0
    comparisons: int = 1
    collapses: tuple[Collapse, ...] = ()
    bound: float = 100.0

    @property
    def level(self) -> float:
        return ALPHA / self.comparisons

    def unseen_rate(self, draws: int) -> int:
        """In percent, the rate of collapse below which so many draws could well hold none.

        Missing a more frequent one has half of the level, and the interval's own errors the other half.
        """
        return math.ceil(100 * (1 - (self.level / 2) ** (1 / max(draws, 1))))


@dataclass(frozen=True)
class Judgement:
    """A test's outcome, in which a positive difference is better. unseen_rate: see `Rule.unseen_rate`."""

    runs: int
    basis: Basis
    estimate: Estimate = _NO_ESTIMATE
    difference: Interval = _NO_INTERVAL
    verdict: Verdict = "undecided"
    unseen_rate: int = 100
    paired: bool = True


def judged(estimate: Estimate, runs: int, rule: Rule, level: float, basis: Basis = "one look") -> Judgement:
    """The verdict that the estimate's interval at this level gives."""
    difference = estimate.interval(level) if runs >= FEWEST_FOR_A_LOOK else Interval(estimate.mean)
    difference = difference.within(-rule.bound, rule.bound)
    verdict = verdict_on(difference, rule.margin)
    return Judgement(runs, basis, estimate, difference, verdict, rule.unseen_rate(estimate.draws))


def verdict_on(difference: Interval, margin: float) -> Verdict:
    if -margin < difference.low and difference.high < margin:
        return "equivalent"
    return "better" if difference.sign > 0 else "worse" if difference.sign else "undecided"


def look_at_draws(differences: np.ndarray, rule: Rule) -> Judgement:
    """The verdict on the differences of independent draws."""
    return judged(independent_estimate(differences), len(differences), rule, rule.level)


def look_at_runs(arms: Sequence[Mapping[Any, float]], weights: Sequence[float], rule: Rule) -> Judgement:
    """The verdict on a weighted sum of arms' scores, by seed and order. They are paired if most can be."""
    scores = [{draw: value for draw, value in own.items() if not math.isnan(value)} for own in arms]
    shared, fewest = [draw for draw in scores[0] if all(draw in own for own in scores)], min(map(len, scores))
    if 2 * len(shared) > fewest:
        sums = weighted_sums([[own[draw] for draw in shared] for own in scores], weights)
        return judged(estimate_of(dict(zip(shared, sums, strict=True))), len(shared), rule, rule.level)
    if not fewest or scores[2:]:
        return Judgement(0, "one look")
    estimate = unpaired_difference(*map(estimate_of, scores))
    return replace(judged(estimate, fewest, rule, rule.level), paired=False)


def weighted_sums(scores: Sequence[Sequence[float] | np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """By draw. Rounding keeps the arithmetic's own error from being taken for a consistent effect."""
    table = np.array(scores, dtype=float)
    largest = np.nanmax(np.abs(table), initial=0) or 1
    return np.dot(weights, table).round(min(11 - math.floor(math.log10(largest)), 300))
