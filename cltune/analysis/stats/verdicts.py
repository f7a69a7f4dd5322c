"""A study's planned comparisons, each judged on the fresh draws that its arms have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from cltune.analysis.arms import ArmRuns, comparable, count_status, finished
from cltune.analysis.groups import Group, group_arms
from cltune.analysis.stats.comparisons import Planned, ablation_effects
from cltune.analysis.stats.intervals import estimate_of, unpaired_difference
from cltune.analysis.stats.sequential import RAREST_COLLAPSE, Collapse, Judgement, Rule, judge, verdict_of
from cltune.results.conditions import condition_text
from cltune.results.scores import score_of
from cltune.results.study import DRAW_BLOCK, StudyResults

FEWEST_AT_HAND = 3


@dataclass(frozen=True, eq=False)
class Comparison:
    """A weighted sum of arms' scores: one arm minus another, or an effect of the ablation."""

    group: Group
    label: str
    arms: tuple[ArmRuns, ...]
    weights: tuple[float, ...]
    rule: Rule
    judgement: Judgement

    @property
    def estimate(self) -> tuple[float, float, float]:
        """The difference and its interval in the score's own sign, which for forgetting is the other one."""
        found, sign = self.judgement, score_of(self.group.score).direction
        low, high = (found.low, found.high)[::sign]
        return sign * found.mean + 0.0, sign * low + 0.0, sign * high + 0.0

    @property
    def lead_in_tuning(self) -> float:
        means = [comparable(finished(arm.chosen_runs), arm.score).mean() for arm in self.arms]
        return float(np.dot(means, self.weights))

    def is_open(self, draws: int) -> bool:
        """More draws can decide it. They cannot after a failed run, as draws count only in their order."""
        tuned = not any(finished(arm.chosen_runs).empty for arm in self.arms)
        return tuned and self.judgement.verdict == "undecided" and self.judgement.runs == draws


def comparisons(results: StudyResults, draws: int | None = None) -> list[Comparison]:
    """With `draws`, as they stood after so many, with more to come."""
    if (plan := results.verdict) is None:
        return []
    planned = [(group, own) for group in group_arms(results) for own in _planned(group, plan.against)]
    # Each condition is a question of its own, so its comparisons share a 5% of their own.
    family = Counter(condition_text(group.condition) for group, _ in planned)
    rules = {group: Rule(plan.margin, family[condition_text(group.condition)]) for group, _ in planned}
    if from_runs_at_hand(results):
        return [Comparison(g, *own, rules[g], at_hand(*own[1:], rules[g])) for g, own in planned]
    scores_of, found = cache(lambda arm: comparable(drawn(arm), arm.score).to_numpy()), []
    risk_of = cache(_risk)
    for group, (label, arms, weights) in planned:
        score = score_of(group.score)
        count = min(plan.draws if draws is None else draws, *(len(scores_of(arm)) for arm in arms))
        # Rounding keeps the arithmetic's own error from being taken for a consistent effect.
        differences = np.dot(weights, [scores_of(arm)[:count] for arm in arms]).round(10)
        bound = sum(map(abs, weights)) * (50 if score.kind == "accuracy" else 100)
        collapses = _collapses(
            [risk_of(arm, results.chance.get(group.benchmark, 0.0)) for arm in arms], weights
        )
        rule = replace(rules[group], collapses=collapses, bound=bound)
        judgement = judge(score.direction * differences, rule, results.finished and draws is None)
        found.append(Comparison(group, label, arms, weights, rule, judgement))
    return found


def from_runs_at_hand(results: StudyResults) -> bool:
    """A table cannot be asked for fresh draws."""
    return results.imported is not None and not (results.runs["stage"] == "verdict").any()


def at_hand(arms: tuple[ArmRuns, ...], weights: tuple[float, ...], rule: Rule) -> Judgement:
    """One look, with an interval that allows for runs that share a seed or an order."""
    sign = score_of(arms[0].score).direction
    scores = [sign * comparable(arm.headline, arm.score).dropna() for arm in arms]
    fewest = min(map(len, scores))
    if not fewest:
        return Judgement(0, basis="runs at hand")
    paired = pd.concat(scores, axis=1, join="inner", ignore_index=True)
    if 2 * len(paired) > fewest:
        runs, estimate = len(paired), estimate_of((paired * list(weights)).sum(axis=1).round(10))
    elif len(arms) == 2:
        runs, estimate = fewest, unpaired_difference(*map(estimate_of, scores))
    else:
        return Judgement(0, basis="runs at hand")
    reach = estimate.half_width(rule.level) if runs >= FEWEST_AT_HAND else math.nan
    low, high = max(estimate.mean - reach, -rule.bound), min(estimate.mean + reach, rule.bound)
    found = Judgement(runs, estimate.mean, low, high, basis="runs at hand", paired=2 * len(paired) > fewest)
    return replace(found, verdict=verdict_of(found, rule))


def drawn(arm: ArmRuns) -> pd.DataFrame:
    """The arm's draws in their own order, up to the first that has no score."""
    rows = finished(arm.draws).drop_duplicates("seed").sort_values("seed")
    return rows[rows["seed"].to_numpy() % DRAW_BLOCK == np.arange(len(rows))]


def orders_in_existence(class_order: list[list[str]]) -> float:
    """The ways to deal these classes into such tasks. Tasks that share classes permute pixels instead."""
    classes = [name for task in class_order for name in task]
    if len(set(classes)) < len(classes):
        return math.inf
    return math.factorial(len(classes)) // math.prod(math.factorial(len(task)) for task in class_order)


def _planned(group: Group, against: str | None) -> Iterator[Planned]:
    pairs = list(combinations(group.arms, 2))
    if against is not None:
        pairs = [(a, b) for b in group.arms if b.name == against for a in group.arms if a is not b]
    yield from ((f"{a.name} − {b.name}", (a, b), (1.0, -1.0)) for a, b in pairs)
    for effects in ablation_effects(group) if against is None else ():
        yield from effects


@dataclass(frozen=True)
class _Risk:
    """training: equal for arms that differ only in their EMA, and so collapse together. fall: in points."""

    training: str
    fall: float
    diverged_in_tuning: bool


def _risk(arm: ArmRuns, chance: float) -> _Risk:
    score, runs = score_of(arm.score), arm.chosen_runs
    healthy = runs.loc[runs["status"] == "complete", arm.score].mean()
    fall = healthy - chance if score.kind == "accuracy" else 100 + score.direction * healthy
    chosen = {"arm": arm.name} if arm.winner is None else arm.setting(arm.winner)
    training = repr(sorted((arm.info.settings | chosen | {"train.ema": None}).items()))
    return _Risk(training, fall if fall > 0 else 0, count_status(runs, "diverged") > 0)


def _collapses(risks: list[_Risk], weights: tuple[float, ...]) -> tuple[Collapse, ...]:
    shifts: dict[str, float] = defaultdict(float)
    for risk, weight in zip(risks, weights, strict=True):
        shifts[risk.training] -= weight * risk.fall
    fragile = {risk.training for risk in risks if risk.diverged_in_tuning}
    return tuple(
        Collapse(shift, 0 if key in fragile else RAREST_COLLAPSE) for key, shift in shifts.items() if shift
    )
