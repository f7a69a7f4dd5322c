"""Does one λ serve every condition, and does the ranking of the arms hold? In plain sentences."""

from collections.abc import Iterator, Sequence

from cltune.report.analysis import StudyAnalysis
from cltune.report.arms import ArmRuns
from cltune.report.groups import Group
from cltune.report.rows import score_limits
from cltune.report.sentences.answers import lost_text
from cltune.report.wording import condition_name, counted, key_name, listed, setting_text
from cltune.results.conditions import condition_text
from cltune.stats.across import (
    Family,
    SharedSetting,
    families,
    order_in_search,
    reversals,
    shared_keys,
    shared_setting,
)
from cltune.stats.comparisons import Comparison
from cltune.support.text import first_few

TITLE = "Across the conditions"
ONE_SETTING, RANKING = "Does one λ serve all conditions?", "Does the ranking hold?"
_MOST_NAMED = 3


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
    lost = lost_text(shared.loss, (lowest - highest, highest - lowest), " points")
    most = f" It loses most, {shared.losses[worst]:.1f}, with {condition_name(worst)}."
    return (f"Using {setting} in {everywhere}{tuned} {lost} against a choice for each.") + (
        most if shared.losses[worst] >= 0.05 else ""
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
