"""The report's first screen: each comparison, and each arm's three answers, in as few words as are true."""

import math
from collections.abc import Iterator, Sequence

from cltune.analysis.arms import ArmRuns
from cltune.analysis.figures.intervals import Interval
from cltune.analysis.groups import Group, unlike
from cltune.analysis.sentences.answers import QUESTIONS, edge_text
from cltune.analysis.sentences.differences import standing
from cltune.analysis.sentences.verdicts import claim
from cltune.analysis.stats.comparisons import Contrast
from cltune.analysis.stats.leads import CAVEATS
from cltune.analysis.stats.robustness import robustness
from cltune.analysis.stats.transfer import transfer_loss, worst_order
from cltune.analysis.stats.verdicts import Comparison
from cltune.analysis.tables.layout import Table
from cltune.analysis.wording import ABSENT, choice, counted, listed, mean_and_sd, value_text
from cltune.results.scores import score_of

MOST_COMPARISONS = 10
MOST_ARMS = 6


def intervals(group: Group, judged: Sequence[Comparison], contrasts: Sequence[Contrast]) -> list[Interval]:
    """From the verdicts, or without them from the runs of the search. Pairs come before an ablation."""
    rows = [
        Interval(
            found.label,
            claim(found),
            *found.estimate,
            found.judgement.verdict != "undecided",
            _caveat(found.arms, found.judgement.basis),
        )
        for found in judged
        if any(found.arms[0].info is arm.info for arm in group.arms)
        and found.group.benchmark == group.benchmark
    ]
    for contrast in contrasts:
        mean, half = contrast.estimate.mean, contrast.estimate.half_width()
        said = f"{contrast.label}: {standing(contrast)}"
        rows.append(
            Interval(
                contrast.label,
                said,
                mean,
                mean - half,
                mean + half,
                contrast.detected,
                _caveat(contrast.arms),
            )
        )
    return rows


def foremost(by_group: Sequence[Sequence[Interval]], groups: Sequence[Group]) -> list[Interval]:
    """All if they are few. Otherwise those about each group's best arm, with the groups taking turns."""
    rows = [row for own in by_group for row in own]
    if len(rows) <= MOST_COMPARISONS:
        return rows
    turns: dict[int, int] = {}
    for own, group in zip(by_group, groups, strict=True):
        best = [arm.name for arm in group.ranked[:1]]
        ranked = sorted(own, key=lambda row: not set(best) & set(row.label.split(" − ")))
        turns |= {id(row): turn for turn, row in enumerate(ranked)}
    kept = set(sorted(turns, key=turns.__getitem__)[:MOST_COMPARISONS])
    return [row for row in rows if id(row) in kept]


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


def answers_table(groups: Sequence[Group], margin: float) -> Table:
    most = (
        max(MOST_ARMS // len(groups), 1)
        if sum(len(group.ranked) for group in groups) > MOST_ARMS
        else MOST_ARMS
    )
    arms = [arm for group in groups for arm in group.ranked[:most]][: 2 * MOST_ARMS]
    rows = [[arm.name, mean_and_sd(arm.headline[arm.score]), *_in_brief(arm, margin)] for arm in arms]
    header = ["arm", score_of(groups[0].score).full_name if groups else "", *QUESTIONS]
    left = sum(len(group.ranked) for group in groups) - len(arms)
    note = (
        "Test scores in percent, with their standard deviation."
        + f" The sections below have {counted(left, 'more arm')}." * bool(left)
    )
    return Table("", header, rows, ("arm", *QUESTIONS), note)


def _caveat(arms: Sequence[ArmRuns], basis: str = "") -> str:
    parts = [CAVEATS.get(basis), any(arm.on_test and arm.keys for arm in arms) and "tuned on test data"]
    return "; ".join(map(str, filter(None, [*parts, unlike(arms) and "not like for like"])))


def _in_brief(arm: ArmRuns, margin: float) -> Iterator[str]:
    robust = robustness(arm, margin) if arm.winner is not None else []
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
        if moved := transfer_loss(arm, axis):
            yield f"tuned on another {axis}, it loses {moved.mean:z.1f} points"
            return
    worst = worst_order(arm)
    yield f"{worst[1]:.1f} in its worst order" if worst else ABSENT
