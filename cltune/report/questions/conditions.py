"""Does one λ serve every condition, and does the ranking of the arms hold?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import pandas as pd

from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.wording import (
    condition_name,
    counted,
    gap_digits,
    key_name,
    listed,
    loss_text,
    setting_text,
    unit,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_text
from cltune.results.groups import Group
from cltune.results.ranking import best_first
from cltune.results.table import Level, comparable, finished, score_limits
from cltune.stats.intervals import Estimate, estimate_of
from cltune.support.text import first_few

TITLE = "Across the conditions"
ONE_SETTING, RANKING = "Does one λ serve all conditions?", "Does the ranking hold?"
_MOST_NAMED = 3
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
    loss = estimate_of(paired.mean(axis=1)) if whole else Estimate(fmean(means.values()))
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


def across(analysis: StudyAnalysis) -> list[tuple[str, str, str]]:
    """The answers, each with the arm that it is about, if any, and its question."""
    groups = [group for group in analysis.groups if group.condition and group.ranked]
    if _conditions(groups) < 2:
        return []
    said, trials = [], dict[ArmRuns, int]()
    for family in families(groups):
        keys = shared_keys(family)
        weights = [key for key in keys if key in family[0].weights]
        choices = [own for own in dict.fromkeys(map(tuple, (weights, keys))) if own]
        found = list(filter(None, (shared_setting(family, own) for own in choices)))
        trials |= found[0].trials if found else {}
        if any(arm.keys for arm in family):
            text = " ".join(_one_for_all(family, shared) for shared in found) or _why_not(family)
            said.append((family[0].name, ONE_SETTING, text))
    compared = [group for group in groups if group.ranked[1:]]
    if _conditions(compared) > 1:
        sentences = [*_on_ranking(compared, analysis.comparisons)]
        sentences += [_on_ranking_when_shared(compared, trials)] if trials else []
        said.append(("", RANKING, " ".join(sentences)))
    return said


def across_sentences(analysis: StudyAnalysis) -> list[str]:
    return [f"{arm}: {text}" if arm else text for arm, _, text in across(analysis)]


def _conditions(groups: Sequence[Group]) -> int:
    return len({condition_text(group.condition) for group in groups})


def _one_for_all(family: Family, shared: SharedSetting) -> str:
    setting = setting_text(shared.setting, family[0].labels)
    everywhere = "both conditions" if len(family) == 2 else f"all {len(family)} conditions"
    if all(trial == arm.winner for arm, trial in shared.trials.items()):
        return f"{setting} is the choice in {everywhere}."
    worst = max(shared.losses, key=shared.losses.__getitem__)
    others = [key_name(key, worst.labels) for key in family[0].keys if key not in shared.setting]
    tuned = f", with {listed(others)} still tuned for each," if others else ""
    lowest, highest = score_limits(worst.score)
    loss = shared.loss.interval().within(lowest - highest, highest - lowest)
    lost = loss_text(loss, unit(worst.score, " points"), worst.score)
    largest = format(shared.losses[worst], gap_digits(worst.score, "z.1f"))
    most = f" It loses most, {largest}, with {condition_name(worst)}."
    return (f"Using {setting} in {everywhere}{tuned} {lost} against a choice for each.") + (
        most if float(largest) > 0 else ""
    )


def _why_not(family: Family) -> str:
    if any(arm.info.protocol != "whole" for arm in family):
        return "Its protocol scores only what it chose, so what one setting for all would lose is unknown."
    return (
        "Fewer than two settings have been scored in every condition, so what one for all would lose is "
        "unknown. A grid that all conditions share would tell."
    )


def _on_ranking(groups: Sequence[Group], judged: Sequence[Comparison]) -> Iterator[str]:
    if not (found := list(reversals(groups, judged))):
        orders = dict.fromkeys(", then ".join(arm.name for arm in group.ranked) for group in groups)
        yield f"The ranking by mean score is the same in all {_conditions(groups)} conditions"
        yield f"({'; '.join(list(orders)[:_MOST_NAMED])})."
        return
    yield "The ranking by mean score changes with the condition."
    for pair in sorted(found, key=lambda pair: not pair.shown)[: 2 * _MOST_NAMED]:
        usual, rare = (pair.first, pair.second)[:: 1 if len(pair.ahead) >= len(pair.behind) else -1]
        fewer, more = sorted((pair.behind, pair.ahead), key=len)
        yield f"{usual} is ahead of {rare} in {counted(len(more), 'condition')},"
        yield f"and behind with {_where(fewer)}"
        yield "(each is shown to be better somewhere)." if pair.shown else "(this may be noise)."
    if left := len(found[2 * _MOST_NAMED :]):
        yield f"So do {counted(left, 'more pair')}."


def _on_ranking_when_shared(groups: Sequence[Group], trials: dict[ArmRuns, int]) -> str:
    changed = [group for group in groups if order_in_search(group, trials) != order_in_search(group, {})]
    result = f"reorders the arms with {_where(changed)}" if changed else "reorders the arms in none of them"
    return f"On the search's runs, giving each arm one λ for all conditions {result}."


def _where(groups: Sequence[Group]) -> str:
    names = [condition_name(group.arms[0]) for group in groups]
    return first_few(names, _MOST_NAMED, "; ")
