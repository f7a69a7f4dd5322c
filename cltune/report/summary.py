"""The report's first screen: each comparison, and each arm's three answers, in as few words as are true."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from cltune.report.analysis import StudyAnalysis
from cltune.report.answers import QUESTIONS, SEEDS_OR_ORDERS
from cltune.report.arm_kinds import described
from cltune.report.comparisons import Comparison
from cltune.report.questions.coverage import guarantee
from cltune.report.questions.differences import Row, row_of
from cltune.report.questions.probes import is_probed, probed_scores
from cltune.report.questions.rate import fixed_rates_text
from cltune.report.questions.sensitivity import IN_BRIEF, matters_in_brief
from cltune.report.questions.setting import which_in_brief
from cltune.report.questions.spread import spread_in_brief
from cltune.report.questions.verdicts import SETTINGS_OPEN, caveats, claim
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    LINKS,
    amount,
    choice,
    counted,
    digits,
    headline_runs,
    listed,
    looks_text,
    mean_and_sd,
    span,
    unit,
)
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import FOOTPRINT, score_of, split_name

MOST_ARMS = 6
_MOST_COMPARISONS = MOST_ARMS - 1
_WHAT = "what it is"
_COST = "parameters, bytes kept, FLOPs"


def as_ranked(found: Comparison, analysis: StudyAnalysis) -> Row:
    """A pair with the arm that is ahead named first."""
    row, ranked = row_of(found, analysis), found.group.ranked
    if len(found.arms) != 2 or [arm for arm in ranked if arm in found.arms] != [*found.arms[::-1]]:
        return row
    turned = claim(replace(found, arms=found.arms[::-1]), found.verdict_on(found.arms[1]))
    return replace(row, claim=turned, difference=row.difference.negated())


def foremost(analysis: StudyAnalysis, groups: Sequence[Group]) -> list[Comparison]:
    """The comparisons, or of many first those of each leading arm with the next. The groups take turns."""
    turns: dict[Comparison, int] = {}
    for group in groups:
        steps = filter(None, (analysis.between(*pair) for pair in pairwise(group.ranked[:MOST_ARMS])))
        others = sorted(analysis.within(group), key=lambda one: not {*group.ranked[:1]} & {*one.arms})
        turns |= {found: turn for turn, found in enumerate(dict.fromkeys([*steps, *others]))}
    kept = set(sorted(turns, key=turns.__getitem__)[:_MOST_COMPARISONS])
    return [found for found in turns if found in kept]


def lead(analysis: StudyAnalysis, groups: Sequence[Group]) -> str:
    """The arm with the best mean, and its verdicts. Empty unless all arms can be ranked together."""
    if len(groups) != 1 or len(groups[0].ranked) < 2:
        return ""
    best, *others = groups[0].ranked
    name, outcomes, doubts = score_of(best.score).full_name, dict[str, list[str]](), dict[str, None]()
    text = (
        f"{best.name} ({choice(best)}) has the best {name}: {best.headline_score:{digits(best.score, '.1f')}}"
    )
    text += f" over {headline_runs([best])}."
    for other in others if analysis.has_verdicts else ():
        if found := analysis.between(best, other):
            outcomes.setdefault(found.verdict_on(best), []).append(other.name)
            doubts |= dict.fromkeys(caveats(found, analysis))
    parts = [
        f"{LINKS[verdict]} {counted(len(names), 'arm') if len(names) > 3 else listed(names)}"
        for verdict, names in outcomes.items()
    ]
    text += f" It is {'; '.join(parts)}." if parts else ""
    return f"{text} Caveats: {'; '.join(doubts)}." if doubts else text


def trust(analysis: StudyAnalysis, shown: Sequence[Comparison]) -> str:
    """How far to trust these comparisons, with the caveats that need explaining."""
    notes = [looks_text(analysis.results) if analysis.results.looks else guarantee(shown)]
    if any(SETTINGS_OPEN in caveats(found, analysis) for found in shown):
        notes.append("With settings left open, another λ may yet prove better for one side.")
    return " ".join(notes) if shown else ""


def apart(groups: Sequence[Group]) -> str:
    """Why arms of different groups have no verdict."""
    groups = [group for group in groups if group.ranked]
    if len(groups) < 2:
        return ""
    told = [arm.name for group in groups if group.task_identity for arm in group.arms]
    untold = [arm.name for group in groups if not group.task_identity for arm in group.arms]
    if len(groups) == 2 and told and untold and len(told + untold) <= 2 * MOST_ARMS:
        return (
            f"{listed(told)} cannot be ranked against {listed(untold)}: only the former are told the task "
            "at test time, which is easier."
        )
    return (
        f"The arms fall into {len(groups)} groups with different benchmarks, whose scores cannot be compared."
    )


def answers_table(analysis: StudyAnalysis, groups: Sequence[Group]) -> Table:
    most = (
        max(MOST_ARMS // len(groups), 1)
        if sum(len(group.ranked) for group in groups) > MOST_ARMS
        else MOST_ARMS
    )
    arms = [arm for group in groups for arm in group.ranked[:most]][: 2 * MOST_ARMS]
    among = {arm: group.arms for group in groups for arm in group.arms}
    rows = [
        [
            arm.name,
            described(arm, among[arm]) or ABSENT,
            mean_and_sd(arm.headline[arm.score], ".1f"),
            *(brief(analysis, arm) for brief in (which_in_brief, matters_in_brief, spread_in_brief)),
            _cost(arm),
        ]
        for arm in arms
    ]
    fresh = [len(probed_scores(arm)) for arm in arms if is_probed(analysis, arm)]
    questions = (*QUESTIONS[:2], SEEDS_OR_ORDERS)
    header = ["arm", _WHAT, split_name(groups[0].score) if groups else "", *questions, _COST]
    shown = [
        at
        for at, name in enumerate(header)
        if name not in (_WHAT, _COST) or any(row[at] != ABSENT for row in rows)
    ]
    header, *rows = ([row[at] for at in shown] for row in (header, *rows))
    left = sum(len(group.ranked) for group in groups) - len(arms)
    note = f"{unit(analysis.score, 'Test scores in percent') or 'Mean'} ± sd, over {headline_runs(arms)}."
    source = span(fresh, "fresh draw") if fresh else "the runs at hand"
    losses = unit(analysis.score, IN_BRIEF) or "Losses at 4 times off, on the worse side"
    note += f" {losses}, and shares of the variance, are from {source}."
    note += f" {rates}" if (rates := fixed_rates_text(arms)) else ""
    note += " Costs are of one run." if _COST in header else ""
    note += f" The sections below have {counted(left, 'more arm')}." if left else ""
    return Table("", header, rows, ("arm", _WHAT, *questions, _COST), note)


def _cost(arm: ArmRuns) -> str:
    cells = (amount(arm.footprint[name]) if name in arm.footprint else ABSENT for name in FOOTPRINT)
    return ", ".join(cells) if arm.footprint else ABSENT
