"""Judges paired differences as they come in, so that one may stop, or go on, at any time.

Real differences are skewed: a fragile arm is usually close, and now and then far behind. So a verdict needs
an interval that holds at every look and allows for skew, and it must survive collapses not yet seen.
docs/verdicts.md explains each part, and benchmarks/verdict_errors.py measures the whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from statistics import NormalDist, median
from typing import Literal

import numpy as np
from scipy.special import bdtr, chdtri, ndtr, stdtrit

from cltune.results.verdict_plan import FIRST_LOOKS, MOST_DRAWS
from cltune.stats.intervals import ALPHA

# With fewer draws than this, the skew of real differences has often not shown itself.
FEWEST = 48
FEWEST_FOR_SIGNS = 6
RAREST_COLLAPSE = 0.02
_COLLAPSE_LEVEL = 0.021  # just above the chance of 192 draws without a collapse, at the rarest rate
_RATES = np.geomspace(RAREST_COLLAPSE / 16, RAREST_COLLAPSE * 16, 33)

Verdict = Literal["better", "worse", "equivalent", "undecided"]
# What a verdict is about. The second and third are lesser claims, made only when the budget has ended.
Basis = Literal["mean", "mean without rare collapses", "typical run", "runs at hand", "fixed draws"]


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


@dataclass(frozen=True)
class Judgement:
    """A test's outcome, in which a positive difference is better.

    ahead, behind: draws. error: the standard error.
    narrow: for an undecided one from two seeds or two orders, which of these, and the verdict on them alone.
    """

    runs: int
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    verdict: Verdict = "undecided"
    basis: Basis = "mean"
    ahead: int = 0
    behind: int = 0
    error: float = math.nan
    skew: float = 0.0
    paired: bool = True
    narrow: tuple[str, Verdict] | None = None

    @property
    def identical(self) -> bool:
        return not (self.ahead or self.behind)


def looks() -> Iterator[int]:
    """The numbers of draws at which to test. They depend on no budget, so a raised one repeats nothing."""
    yield from FIRST_LOOKS
    draws = FEWEST
    while True:
        yield draws
        draws += max(16, 2 ** (draws.bit_length() - 3))


def judge(differences: np.ndarray, rule: Rule, budget_ended: bool = False) -> Judgement:
    """The verdict at the first look that decides, or else on all the differences, in the order drawn."""
    for draws in takewhile(lambda draws: draws <= len(differences), looks()):
        found = _measured(differences[:draws], rule)
        if (verdict := verdict_of(found, rule)) != "undecided" and _stands(found, verdict, differences, rule):
            return replace(found, verdict=verdict)
    found = _measured(differences, rule)
    return _lesser_claim(found, differences, rule) if budget_ended else found


def draws_to_decide(found: Judgement, rule: Rule) -> int | None:
    """The draws needed, as a median over the plausible true differences. None past the limit."""
    if found.runs < 2:
        return FEWEST

    def draws_at(truth: float) -> float:
        for draws in takewhile(lambda draws: draws <= MOST_DRAWS, looks()):
            error = found.error * math.sqrt(found.runs / draws)
            then = _with_interval(replace(found, runs=draws, mean=truth, error=error), rule)
            verdict = verdict_of(then, rule) if draws > max(found.runs, FEWEST - 1) else "undecided"
            if verdict != "undecided" and _survives_collapses(then, verdict, rule):
                return draws
        return math.inf

    truths = (found.mean + found.error * NormalDist().inv_cdf(step / 10) for step in range(1, 10))
    needed = median(map(draws_at, truths))
    return int(needed) if math.isfinite(needed) else None


def _measured(differences: np.ndarray, rule: Rule) -> Judgement:
    draws, signs = len(differences), (int((differences > 0).sum()), int((differences < 0).sum()))
    found = Judgement(
        draws, float(differences.mean()) if draws else math.nan, ahead=signs[0], behind=signs[1]
    )
    if draws < 2:
        return found
    centred = differences - found.mean
    variance = float(centred @ centred) / draws
    skew = float(centred**2 @ centred) / draws / variance**1.5 if variance > 1e-18 else 0.0
    return _with_interval(replace(found, error=math.sqrt(variance / (draws - 1)), skew=skew), rule)


def _with_interval(found: Judgement, rule: Rule) -> Judgement:
    """Student's interval, stretched on the side of the long tail by the Cornish-Fisher term for skew.

    The other side is not drawn in: where both arms can collapse, the skew seen is often an accident.
    """
    reach = _boundary(found.runs, rule.level)
    far = reach + abs(found.skew) / math.sqrt(found.runs) * (2 * reach**2 + 1) / 6
    below, above = (reach, far) if found.skew > 0 else (far, reach)
    low, high = found.mean - below * found.error, found.mean + above * found.error
    return replace(found, low=max(low, -rule.bound), high=min(high, rule.bound))


@cache
def _boundary(draws: int, level: float) -> float:
    """That of Robbins and Siegmund (1970), which holds at all draws from FEWEST on at once, as a t value."""
    # Its chance of ever being crossed is the tail of a chi-squared distribution with 3 degrees of freedom.
    z = math.sqrt(chdtri(3, level) + abs(math.log(draws / FEWEST)))
    return -float(stdtrit(draws - 1, ndtr(-z)))


def verdict_of(found: Judgement, rule: Rule) -> Verdict:
    if -rule.margin < found.low and found.high < rule.margin:
        return "equivalent"
    return "better" if found.low > 0 else "worse" if found.high < 0 else "undecided"


def _stands(found: Judgement, verdict: Verdict, differences: np.ndarray, rule: Rule) -> bool:
    if found.runs >= FEWEST:
        return found.identical or _survives_collapses(found, verdict, rule)
    # Staking all on each draw is a fair bet for any bounded differences, so a huge lead needs no assumption.
    gains = 1 + np.sign(found.mean) * differences[: found.runs] / rule.bound
    return verdict != "equivalent" and float(np.prod(gains)) >= 10 / rule.level


def _survives_collapses(found: Judgement, verdict: Verdict, rule: Rule) -> bool:
    """No rate of collapse that would overturn the verdict could well have given such draws."""
    floor = {"better": 0.0, "equivalent": -rule.margin}.get(verdict, -math.inf)
    ceiling = {"worse": 0.0, "equivalent": rule.margin}.get(verdict, math.inf)
    for collapse in rule.collapses:
        room = found.mean - floor if collapse.shift < 0 else ceiling - found.mean
        rates = _RATES[0.999 * collapse.rarest <= _RATES]
        unseen = (1 - rates) ** found.runs
        as_large = ndtr((rates * abs(collapse.shift) - room) / max(found.error, 1e-9))
        if (unseen * as_large).max() > _COLLAPSE_LEVEL:
            return False
    return True


def _lesser_claim(found: Judgement, differences: np.ndarray, rule: Rule) -> Judgement:
    if found.runs >= FEWEST:
        verdict = verdict_of(found, rule)
        stands = verdict == "undecided" or _stands(found, verdict, differences, rule)
        return replace(found, verdict=verdict, basis="mean" if stands else "mean without rare collapses")
    if found.runs < FEWEST_FOR_SIGNS:
        return found
    if found.identical:
        return replace(found, verdict="equivalent", basis="typical run")
    against = found.runs - (found.ahead if found.mean > 0 else found.behind)
    consistent = not against or 2 * bdtr(against, found.runs, 0.5) <= ALPHA / 5
    reach = -float(stdtrit(found.runs - 1, rule.level / 4)) * found.error
    if not consistent or abs(found.mean) <= max(reach, rule.margin):
        return found
    claimed = replace(found, low=found.mean - reach, high=found.mean + reach, basis="typical run")
    return replace(claimed, verdict="better" if found.mean > 0 else "worse")
