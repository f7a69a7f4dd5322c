"""What holds from one condition to the next: an arm's best setting, and the order of the arms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import pandas as pd

from cltune.report.arms import ArmRuns
from cltune.report.groups import Group
from cltune.report.rows import Level, comparable, finished
from cltune.results.ranking import best_first
from cltune.stats.comparisons import Comparison
from cltune.stats.intervals import Estimate, estimate_of

# One arm of the study file, under each condition.
Family = Sequence[ArmRuns]


@dataclass(frozen=True, eq=False)
class SharedSetting:
    """The values of some keys that are best on validation data, with each condition counting equally.

    trials: by arm, its best trial with those values. losses: the test points that this loses there,
    against the arm's own choice on the same seeds and orders. loss: their mean over the conditions.
    """

    setting: dict[str, Level]
    trials: dict[ArmRuns, int]
    losses: dict[ArmRuns, float]
    loss: Estimate


@dataclass(frozen=True)
class Reversal:
    """Two arms that change places. ahead, behind: the groups in which the first is so.
    shown: it is shown to be better in one group, and worse in another.
    """

    first: str
    second: str
    ahead: list[Group]
    behind: list[Group]
    shown: bool


def families(groups: Sequence[Group]) -> list[Family]:
    """Each contender's arms, unless it searches over benchmarks and so has several choices in a condition."""
    found: dict[str, list[ArmRuns]] = {}
    for arm in (arm for group in groups for arm in group.arms):
        found.setdefault(arm.name, []).append(arm)
    return [arms for arms in found.values() if 1 < len(arms) == len({arm.info.name for arm in arms})]


def shared_keys(family: Family) -> list[str]:
    return [key for key in family[0].keys if all(key in arm.keys for arm in family)]


def shared_setting(family: Family, keys: Sequence[str]) -> SharedSetting | None:
    """The best values of these keys for all conditions. None unless two were tried under all of them."""
    if not keys or any(arm.winner is None for arm in family):
        return None
    best = [_best_trials(arm, keys) for arm in family]
    common = [values for values in best[0] if all(values in own for own in best)]
    if len(common) < 2:
        return None
    chosen = min(common, key=lambda values: fmean(own[values][0] for own in best))
    trials = {arm: own[chosen][1] for arm, own in zip(family, best, strict=True)}
    losses = {arm: arm.losses(trial, arm.score) for arm, trial in trials.items()}
    means = {arm: float(own.mean()) for arm, own in losses.items()}
    # Conditions share their seeds and orders, so they are averaged before the spread is taken.
    paired = pd.concat(losses.values(), axis=1, join="inner", ignore_index=True)
    whole = len(paired) == max(map(len, losses.values())) > 0
    loss = estimate_of(paired.mean(axis=1)) if whole else Estimate(fmean(means.values()), 0, 0)
    return SharedSetting(dict(zip(keys, chosen, strict=True)), trials, means, loss)


def _best_trials(arm: ArmRuns, keys: Sequence[str]) -> dict[tuple[Level, ...], tuple[float, int]]:
    """By the values of the keys: how far its best trial is behind the winner in tuning, and that trial."""
    numbers = list(arm.compared.index)
    behind = arm.behind(arm.objective)[numbers]
    best: dict[tuple[Level, ...], tuple[float, int]] = {}
    for gap, number in sorted(zip(behind, numbers, strict=True), key=lambda pair: pair[1] != arm.winner):
        setting = arm.setting(number)
        own = tuple(setting[key] for key in keys)
        if own not in best or (gap < best[own][0] and best[own][1] != arm.winner):
            best[own] = float(gap), int(number)
    return best


def order_in_search(group: Group, trials: dict[ArmRuns, int]) -> list[str]:
    """The arms by test score in the search, at these trials or else at each arm's own choice."""
    values = {}
    for arm in group.ranked:
        runs = arm.search[arm.search["trial"] == trials[arm]] if arm in trials else arm.chosen_runs
        if len(scored := finished(runs)):
            values[arm.name] = comparable(scored, group.score).mean()
    return best_first(group.score, values)


def reversals(groups: Sequence[Group], judged: Sequence[Comparison]) -> Iterator[Reversal]:
    """The pairs of arms that change places between groups. Two arms with the same mean are in no order."""
    decided = {frozenset(found.arms): found for found in judged}
    ranked = [(group, {arm.name: arm for arm in group.ranked}) for group in groups]
    for first, second in combinations(dict.fromkeys(name for _, arms in ranked for name in arms), 2):
        sides: dict[bool, dict[Group, bool]] = {True: {}, False: {}}
        for group, arms in ranked:
            if first in arms and second in arms and arms[first].headline_score != arms[second].headline_score:
                better, worse = (arm for name, arm in arms.items() if name in (first, second))
                found = decided.get(frozenset((better, worse)))
                sides[better.name == first][group] = bool(found and found.verdict_on(better) == "better")
        if all(sides.values()):
            shown = all(any(side.values()) for side in sides.values())
            yield Reversal(first, second, list(sides[True]), list(sides[False]), shown)
