"""Judges paired differences as they come in, so that one may stop, or go on, at any time.

Real differences are skewed: a fragile arm is usually close, and now and then far behind. So a verdict needs
an interval that holds at every look, and it waits for collapses not yet seen. docs/verdicts.md explains
each part, and how often the whole is wrong.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from statistics import NormalDist, median

import numpy as np
from scipy.special import chdtri, ndtr

from cltune.results.plans import FIRST_LOOKS, MOST_DRAWS
from cltune.stats.intervals import Estimate, independent_estimate
from cltune.stats.verdicts import RAREST_COLLAPSE, Judgement, Rule, judged

# With fewer draws than this, the skew of real differences has often not shown itself.
FEWEST = 48
# The part of the level that is kept for one look when the budget ends. It is small enough for the budget
# to be raised, and looked at, again and again.
LAST_LOOK = 0.1
_COLLAPSE_LEVEL = 0.021  # just above the chance of 192 draws without a collapse, at the rarest rate
_RATES = np.geomspace(RAREST_COLLAPSE / 16, RAREST_COLLAPSE * 16, 33)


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
        found = _at_any_time(differences[:draws], rule)
        if found.verdict != "undecided" and _stands(found, differences[:draws], rule):
            return found
    if budget_ended:
        return _last_look(independent_estimate(differences), rule)
    return replace(_at_any_time(differences, rule), verdict="undecided")


def draws_to_decide(found: Judgement, rule: Rule) -> int | None:
    """The budget that should decide, as a median over the plausible true differences. None past the limit."""
    if not found.estimate.errors:
        return FEWEST
    seen, error = found.estimate, _error(found)

    def draws_at(truth: float) -> float:
        for draws in (n for n in takewhile(lambda draws: draws <= MOST_DRAWS, looks()) if n > found.runs):
            shrunk = math.sqrt(found.runs / draws)
            then = Estimate(truth, (((error * shrunk) ** 2, draws - 1),), seen.skew * shrunk, draws)
            if _last_look(then, rule).verdict != "undecided":
                return draws
        return math.inf

    truths = (seen.mean + error * NormalDist().inv_cdf(step / 10) for step in range(1, 10))
    needed = median(map(draws_at, truths))
    return int(needed) if math.isfinite(needed) else None


def _last_look(estimate: Estimate, rule: Rule) -> Judgement:
    return judged(estimate, estimate.draws, rule, LAST_LOOK * rule.level)


def _at_any_time(differences: np.ndarray, rule: Rule) -> Judgement:
    """By the boundary of Robbins and Siegmund (1970), which holds at all draws from FEWEST on at once."""
    draws = len(differences)
    # Its chance of ever being crossed is the tail of a chi-squared distribution with 3 degrees of freedom.
    z = math.sqrt(chdtri(3, (1 - LAST_LOOK) * rule.level) + abs(math.log(max(draws, 1) / FEWEST)))
    return judged(independent_estimate(differences), draws, rule, 2 * float(ndtr(-z)), "mean")


def _stands(found: Judgement, differences: np.ndarray, rule: Rule) -> bool:
    if found.runs >= FEWEST:
        return not differences.any() or _survives_collapses(found, rule)
    # Staking all on each draw is a fair bet for any bounded differences, so a huge lead needs no assumption.
    gains = 1 + found.difference.sign * differences / rule.bound
    return found.verdict != "equivalent" and float(np.prod(gains)) >= 10 / rule.level


def _survives_collapses(found: Judgement, rule: Rule) -> bool:
    """No rate of collapse that would overturn the verdict could well have given such draws."""
    mean = found.difference.value
    floor = {"better": 0.0, "equivalent": -rule.margin}.get(found.verdict, -math.inf)
    ceiling = {"worse": 0.0, "equivalent": rule.margin}.get(found.verdict, math.inf)
    for collapse in rule.collapses:
        room = mean - floor if collapse.shift < 0 else ceiling - mean
        rates = _RATES[0.999 * collapse.rarest <= _RATES]
        unseen = (1 - rates) ** found.runs
        as_large = ndtr((rates * abs(collapse.shift) - room) / max(_error(found), 1e-9))
        if (unseen * as_large).max() > _COLLAPSE_LEVEL:
            return False
    return True


def _error(found: Judgement) -> float:
    ((variance, _),) = found.estimate.errors
    return math.sqrt(variance)
