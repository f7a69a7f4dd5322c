"""The report's first screen: each comparison, and each arm's three answers, in as few words as are true."""

import math
from collections.abc import Iterator, Sequence

from cltune.analysis.arms import ArmRuns
from cltune.analysis.figures.intervals import Interval
from cltune.analysis.groups import Group, unlike
from cltune.analysis.sentences.answers import QUESTIONS, edge_text
from cltune.analysis.sentences.verdicts import claim
from cltune.analysis.stats.comparisons import Comparison
from cltune.analysis.stats.transfer import worst_order
from cltune.analysis.study import StudyAnalysis
from cltune.analysis.tables.layout import Table
from cltune.analysis.wording import ABSENT, choice, counted, data_name, listed, mean_and_sd, value_text
from cltune.results.scores import score_of

MOST_COMPARISONS = 10
MOST_ARMS = 6


def interval(found: Comparison, analysis: StudyAnalysis) -> Interval:
    caveats = [
        found.caveat,
        "runs failed" if found.failed and not found.caveat else "",
        "some runs have no partner" if found.spare else "",
        "tuning left settings open" if any(analysis.contest(arm).open for arm in found.arms) else "",
        "tuned on test data" if any(arm.on_test and arm.keys for arm in found.arms) else "",
        "not like for like" if unlike(found.arms) else "",
    ]
    decided = found.judgement.verdict != "undecided"
    return Interval(found.label, claim(found), *found.estimate, decided, "; ".join(filter(None, caveats)))


def foremost(analysis: StudyAnalysis, groups: Sequence[Group]) -> list[Interval]:
    """The comparisons, or of many those about each group's best arm, with the groups taking turns."""
    turns: dict[Comparison, int] = {}
    for group in groups:
        ranked = sorted(analysis.within(group), key=lambda found: not {*group.ranked[:1]} & {*found.arms})
        turns |= {found: turn for turn, found in enumerate(ranked)}
    kept = set(sorted(turns, key=turns.__getitem__)[:MOST_COMPARISONS])
    return [interval(found, analysis) for found in analysis.comparisons if found in kept]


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
    rows = [[arm.name, mean_and_sd(arm.headline[arm.score]), *_in_brief(arm, analysis)] for arm in arms]
    header = ["arm", score_of(groups[0].score).full_name if groups else "", *QUESTIONS]
    left = sum(len(group.ranked) for group in groups) - len(arms)
    note = "Test scores in percent, with their standard deviation."
    note += f" The sections below have {counted(left, 'more arm')}." if left else ""
    return Table("", header, rows, ("arm", *QUESTIONS), note)


def _in_brief(arm: ArmRuns, analysis: StudyAnalysis) -> Iterator[str]:
    robust = analysis.robustness(arm) if arm.winner is not None else []
    which = choice(arm)
    if any(edge_text(arm, item.key) for item in robust):
        which += ", at the edge of the search"
    elif len(robust) == 1 and robust[0].low < robust[0].high:
        which += f"; {value_text(robust[0].low)} to {value_text(robust[0].high)} are close"
    yield which
    losses = [
        (arm.losses(runs["trial"].iloc[0], arm.score).mean(), item.factor)
        for item in robust
        for runs in item.neighbours[::2]
        if len(runs)
    ]
    loss, factor = max(losses, default=(math.nan, math.nan))
    yield f"{factor:.3g} times off loses up to {max(loss, 0):.1f} points" if math.isfinite(loss) else ABSENT
    for axis in ("order", "seed") if arm.winner is not None else ():
        if moved := analysis.transfer_loss(arm, axis):
            yield f"tuned on another {axis}, it loses {moved.mean:z.1f} points"
            return
    worst = worst_order(arm)
    yield f"{worst[1]:.1f} on {data_name(arm)} data in its worst order" if worst else ABSENT
