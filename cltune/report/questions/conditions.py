"""Does one λ serve every condition, and does the ranking of the arms hold?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, mode

import pandas as pd

from cltune.report.analysis import MOST_COMPARISONS, StudyAnalysis, once
from cltune.report.comparisons import Comparison
from cltune.report.mean_comparisons import MeanComparison
from cltune.report.questions.coverage import mean_notes
from cltune.report.questions.verdicts import mean_sentence
from cltune.report.wording import (
    condition_name,
    counted,
    gap_digits,
    key_name,
    listed,
    loss_text,
    setting_text,
    span,
    unit,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_text
from cltune.results.groups import Group
from cltune.results.ranking import best_first
from cltune.results.table import Level, comparable, finished, score_limits
from cltune.stats.intervals import Interval, estimate_of
from cltune.stats.verdicts import FEWEST_FOR_A_LOOK
from cltune.support.text import first_few

TITLE = "Across the conditions"
ONE_SETTING, RANKING = "Does one λ serve all conditions?", "Does the ranking hold?"
ON_AVERAGE = "Which is better on average?"
HOW_TO_MEASURE = 'With search.sampler = "grid", every setting gets all runs.'
_MOST_NAMED = 3
# One arm of the study file, under each condition.
Family = Sequence[ArmRuns]


@dataclass(frozen=True, eq=False)
class SharedSetting:
    """The values of some keys that are best on validation data, with each condition counting equally.

    trials: by arm, its best trial with those values. losses: the test points that this loses there,
    against the arm's own choice on the same seeds and orders. loss: their mean over the conditions.
    dropped: the arms whose race dropped that trial. The loss then has no interval; see `was_dropped`.
    """

    setting: dict[str, Level]
    trials: dict[ArmRuns, int]
    losses: dict[ArmRuns, float]
    loss: Interval
    dropped: list[ArmRuns]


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


def was_dropped(arm: ArmRuns, trial: int, family: Family) -> bool:
    """Whether a race ended this setting early. Runs that stopped for being poor overstate its loss.

    A race that leaves one setting ends for all, so even the winner's runs may be fewer than were planned.
    """
    if trial == arm.winner:
        return False
    if arm.info.sampler != "race":
        return arm.raced and arm.trials.at[trial, "runs"] < arm.trials["runs"].max()
    planned = max(own.search["seed"].nunique() * own.search["order"].nunique() for own in family)
    return arm.trials.at[trial, "runs"] < max(planned, FEWEST_FOR_A_LOOK)


def mean_loss(losses: pd.Series, score: str) -> Interval:
    lowest, highest = score_limits(score)
    return estimate_of(losses).interval().within(lowest - highest, highest - lowest)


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
    dropped = [arm for arm, trial in trials.items() if was_dropped(arm, trial, family)]
    whole = not dropped and len(paired) == max(map(len, losses.values())) > 0
    loss = mean_loss(paired.mean(axis=1), family[0].score) if whole else Interval(fmean(means.values()))
    return SharedSetting(dict(zip(keys, chosen, strict=True)), trials, means, loss, dropped)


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
    return _across(analysis, None)


@once
def _across(analysis: StudyAnalysis, _: None) -> list[tuple[str, str, str]]:
    groups = [group for group in analysis.groups if group.condition and group.ranked]
    if _conditions(groups) < 2:
        return []
    said = [("", ON_AVERAGE, text) for text in _on_average(analysis)]
    trials, dropped = dict[ArmRuns, int](), False
    for family in families(groups):
        keys = shared_keys(family)
        weights = [key for key in keys if key in family[0].weights]
        choices = [own for own in dict.fromkeys(map(tuple, (weights, keys))) if own]
        found = list(filter(None, (shared_setting(family, own) for own in choices)))
        trials |= found[0].trials if found else {}
        dropped |= bool(found and found[0].dropped)
        if any(arm.keys for arm in family):
            text = " ".join(_one_for_all(family, shared) for shared in found) or _why_not(family)
            said.append((family[0].name, ONE_SETTING, text))
    compared = [group for group in groups if group.ranked[1:]]
    if sentences := list(on_ranking(analysis)):
        # A dropped setting has other seeds and orders than the arms that it would be ranked among.
        if trials and not dropped:
            sentences.append(_on_ranking_when_shared(compared, trials))
        said.append(("", RANKING, " ".join(sentences)))
    return said


def _on_average(analysis: StudyAnalysis) -> Iterator[str]:
    for own in analysis.by_score.values() if analysis.has_verdicts else ():
        yield from (mean_sentence(found, own) for found in _foremost(own.mean_comparisons))
    if analysis.has_verdicts and (notes := mean_notes(analysis)):
        yield " ".join(notes)


def _foremost(means: Sequence[MeanComparison]) -> Sequence[MeanComparison]:
    """All, or of many only those with the arm that is most often ahead."""
    if len(means) <= MOST_COMPARISONS:
        return means
    best = mode(found.arms[not found.judgement.difference.value > 0].name for found in means)
    return [found for found in means if best in (arm.name for arm in found.arms)]


def _conditions(groups: Sequence[Group]) -> int:
    return len({condition_text(group.condition) for group in groups})


def _everywhere(count: int) -> str:
    return "both conditions" if count == 2 else f"all {count} conditions"


def _one_for_all(family: Family, shared: SharedSetting) -> str:
    setting = setting_text(shared.setting, family[0].labels)
    everywhere = _everywhere(len(family))
    if all(trial == arm.winner for arm, trial in shared.trials.items()):
        return f"{setting} is the choice in {everywhere}."
    worst = max(shared.losses, key=shared.losses.__getitem__)
    others = [key_name(key, worst.labels) for key in family[0].keys if key not in shared.setting]
    tuned = f", with {listed(others)} still tuned for each," if others else ""
    if shared.dropped:
        runs = span([arm.trials.at[shared.trials[arm], "runs"] for arm in shared.dropped], "run")
        return (
            f"The best single choice for {everywhere}{tuned} is {setting}, but a race ended it after "
            f"{runs} with {first_few(list(map(condition_name, shared.dropped)), _MOST_NAMED, '; ')}. The "
            f"mean loss seen, {shared.loss.value:z.1f} points, is likely too high. {HOW_TO_MEASURE}"
        )
    lost = loss_text(shared.loss, unit(worst.score, " points"), worst.score)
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


def on_ranking(analysis: StudyAnalysis) -> Iterator[str]:
    """Whether it holds, and then the pairs that change places, the surest first."""
    groups = [group for group in analysis.groups if group.condition and group.ranked[1:]]
    if _conditions(groups) < 2:
        return
    if not (found := list(reversals(groups, analysis.comparisons))):
        orders = dict.fromkeys(", then ".join(arm.name for arm in group.ranked) for group in groups)
        named = "; ".join(list(orders)[:_MOST_NAMED])
        yield f"The ranking by mean score is the same in {_everywhere(_conditions(groups))} ({named})."
        return
    yield "The ranking by mean score changes with the condition."
    for pair in sorted(found, key=lambda pair: not pair.shown)[: 2 * _MOST_NAMED]:
        usual, rare = (pair.first, pair.second)[:: 1 if len(pair.ahead) >= len(pair.behind) else -1]
        fewer, more = sorted((pair.behind, pair.ahead), key=len)
        how_sure = "each is shown to be better somewhere" if pair.shown else "this may be noise"
        ahead = f"{usual} is ahead of {rare} in {counted(len(more), 'condition')}"
        yield f"{ahead}, and behind with {_where(fewer)} ({how_sure})."
    if left := len(found[2 * _MOST_NAMED :]):
        yield f"So do {counted(left, 'more pair')}."


def _on_ranking_when_shared(groups: Sequence[Group], trials: dict[ArmRuns, int]) -> str:
    changed = [group for group in groups if order_in_search(group, trials) != order_in_search(group, {})]
    result = f"reorders the arms with {_where(changed)}" if changed else "reorders the arms in none of them"
    return f"On the search's runs, giving each arm one λ for all conditions {result}."


def _where(groups: Sequence[Group]) -> str:
    names = [condition_name(group.arms[0]) for group in groups]
    return first_few(names, _MOST_NAMED, "; ")
