"""The report's first screen: each comparison, and each arm's three answers, in as few words as are true."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from cltune.report.analysis import StudyAnalysis
from cltune.report.arms import ArmRuns
from cltune.report.figures.intervals import Interval
from cltune.report.groups import Group, unlike
from cltune.report.rows import is_weight
from cltune.report.sentences.answers import QUESTIONS, SEEDS_OR_ORDERS, edge_text, lost_in_tuning
from cltune.report.sentences.contenders import described
from cltune.report.sentences.robustness import loss_text
from cltune.report.sentences.verdicts import claim, unequal_costs
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    amount,
    choice,
    counted,
    data_name,
    headline_runs,
    interval_text,
    listed,
    looks_text,
    mean_and_sd,
    setting_text,
    span,
    value_text,
)
from cltune.results.scores import FOOTPRINT, score_of, split_name
from cltune.stats.comparisons import Comparison, rests_on_draws
from cltune.stats.intervals import estimate_of
from cltune.stats.plateau import Plateau
from cltune.stats.robustness.arm import Robustness
from cltune.stats.transfer import worst_order

MOST_ARMS = 6
_MOST_COMPARISONS = MOST_ARMS - 1
_LINKS = {
    "better": "better than",
    "worse": "worse than",
    "equivalent": "equivalent to",
    "undecided": "not told apart from",
}
_WHAT = "what it is"
_OPEN = "settings left open"
_COST = "parameters, bytes kept, FLOPs"


def caveats(found: Comparison, analysis: StudyAnalysis) -> list[str]:
    """In a few words each, what its verdict must not be shown without."""
    applying = {
        found.caveat: True,
        "runs failed": found.failed and not found.caveat,
        "other settings' draws failed": any(arm.failed_rivals for arm in found.arms),
        "some runs have no partner": found.spare,
        _OPEN: any(analysis.contest(arm).open for arm in found.arms),
        "a grid's edge": any(analysis.contest(arm).edges for arm in found.arms),
        "tuned on test data": any(arm.on_test and arm.keys for arm in found.arms),
        "not like for like": unlike(found.arms),
        "costs differ over twofold": any(unequal_costs(found)),
    }
    return [text for text, applies in applying.items() if text and applies]


def interval(found: Comparison, analysis: StudyAnalysis) -> Interval:
    decided = found.judgement.verdict != "undecided"
    return Interval(found.label, claim(found), *found.estimate, decided, "; ".join(caveats(found, analysis)))


def _as_ranked(found: Comparison, analysis: StudyAnalysis) -> Interval:
    """A pair with the arm that is ahead named first."""
    row, ranked = interval(found, analysis), found.group.ranked
    if len(found.arms) != 2 or [arm for arm in ranked if arm in found.arms] != [*found.arms[::-1]]:
        return row
    turned = claim(replace(found, arms=found.arms[::-1]), found.verdict_on(found.arms[1]))
    return replace(row, claim=turned, mean=0 - row.mean, low=0 - row.high, high=0 - row.low)


def foremost(analysis: StudyAnalysis, groups: Sequence[Group]) -> list[Interval]:
    """The comparisons, or of many first those of each leading arm with the next. The groups take turns."""
    turns: dict[Comparison, int] = {}
    for group in groups:
        steps = filter(None, (analysis.between(*pair) for pair in pairwise(group.ranked[:MOST_ARMS])))
        others = sorted(analysis.within(group), key=lambda one: not {*group.ranked[:1]} & {*one.arms})
        turns |= {found: turn for turn, found in enumerate(dict.fromkeys([*steps, *others]))}
    kept = set(sorted(turns, key=turns.__getitem__)[:_MOST_COMPARISONS])
    return [_as_ranked(found, analysis) for found in turns if found in kept]


def lead(analysis: StudyAnalysis, groups: Sequence[Group]) -> str:
    """The arm with the best mean, and its verdicts. Empty unless all arms can be ranked together."""
    if len(groups) != 1 or len(groups[0].ranked) < 2:
        return ""
    best, *others = groups[0].ranked
    name, outcomes, doubts = score_of(best.score).full_name, dict[str, list[str]](), dict[str, None]()
    text = f"{best.name} ({choice(best)}) has the best {name}: {best.headline_score:.1f}"
    text += f" over {headline_runs([best])}."
    for other in others if analysis.has_verdicts else ():
        if found := analysis.between(best, other):
            outcomes.setdefault(found.verdict_on(best), []).append(other.name)
            doubts |= dict.fromkeys(caveats(found, analysis))
    parts = [
        f"{_LINKS[verdict]} {counted(len(names), 'arm') if len(names) > 3 else listed(names)}"
        for verdict, names in outcomes.items()
    ]
    text += f" It is {'; '.join(parts)}." if parts else ""
    return f"{text} Caveats: {'; '.join(doubts)}." if doubts else text


def trust(analysis: StudyAnalysis, rows: Sequence[Interval]) -> str:
    """How far to trust these rows, with the caveats that need explaining."""
    if not (rows and analysis.results.verdict):
        return ""
    if analysis.results.looks:
        notes = [looks_text(analysis.results)]
    elif analysis.results.verdict.draws or not rests_on_draws(analysis.results):
        notes = ["The intervals hold together 95% of the time, if the differences are roughly normal."]
    else:
        notes = ["The intervals hold together 95% of the time, on this one test set."]
    if any(_OPEN in row.caveat for row in rows):
        notes.append("With settings left open, another λ may yet prove better for one side.")
    return " ".join(notes)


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
            *_in_brief(arm, analysis),
            _cost(arm),
        ]
        for arm in arms
    ]
    fresh = [len(found.scores) for arm in arms if (found := analysis.robustness(arm))]
    questions = (*QUESTIONS[:2], SEEDS_OR_ORDERS) if fresh else QUESTIONS
    header = ["arm", _WHAT, split_name(groups[0].score) if groups else "", *questions, _COST]
    shown = [
        at
        for at, name in enumerate(header)
        if name not in (_WHAT, _COST) or any(row[at] != ABSENT for row in rows)
    ]
    header, *rows = ([row[at] for at in shown] for row in (header, *rows))
    left = sum(len(group.ranked) for group in groups) - len(arms)
    note = f"Test scores in percent ± sd, over {headline_runs(arms)}."
    source = span(fresh, "fresh draw") if fresh else "the runs of tuning"
    note += f" The last two answers are in points, from {source}."
    note += " Costs are of one run." if _COST in header else ""
    note += f" The sections below have {counted(left, 'more arm')}." if left else ""
    return Table("", header, rows, ("arm", _WHAT, *questions, _COST), note)


def _in_brief(arm: ArmRuns, analysis: StudyAnalysis) -> Iterator[str]:
    around = analysis.plateaus(arm) if arm.winner is not None else []
    which = choice(arm)
    if any(edge_text(arm, item.key) for item in around):
        which += ", at the edge of the search"
    elif len(around) == 1 and around[0].low < around[0].high:
        which += f"; {value_text(around[0].low)} to {value_text(around[0].high)} close in tuning"
    yield which
    fresh = analysis.robustness(arm)
    yield matters_in_brief(fresh) if fresh and fresh.losses else _matters_in_tuning(arm, around)
    yield survives_in_brief(fresh) if fresh else _survives_in_tuning(arm, analysis)


def matters_in_brief(found: Robustness) -> str:
    """The answer, and the setting that bears it out."""
    if not found.losses:
        return ABSENT
    shown = [loss for loss in found.losses if loss.verdict in ("better", "worse")] or found.losses
    loss = max(shown, key=lambda loss: abs(loss.points.value))
    ((key, value), *more) = loss.changed.items()
    one_weight = is_weight(key) and not found.arm.keys[1:]
    name = (
        "the default" if more else setting_text({key: value}, {key: "λ"} if one_weight else found.arm.labels)
    )
    return f"{found.matters}: {name} {loss_text(loss)}"


def survives_in_brief(found: Robustness) -> str:
    if not (sources := found.sources):
        return f"sd {interval_text(found.spread.sd)} in its one order"
    answer = f"{sources.larger}s" if sources.larger else "cannot tell"
    return f"{answer}: sd {sources.seed_sd.value:.1f} by seed, {sources.order_sd.value:.1f} by order"


def _matters_in_tuning(arm: ArmRuns, around: Sequence[Plateau]) -> str:
    losses = [
        (estimate_of(arm.losses(runs["trial"].iloc[0], arm.score)), item.factor)
        for item in around
        for runs in item.neighbours[::2]
        if len(runs)
    ]
    if not losses:
        return ABSENT
    loss, factor = max(losses, key=lambda pair: pair[0].mean)
    return f"{factor:.3g} times off {lost_in_tuning(loss, arm)}"


def _survives_in_tuning(arm: ArmRuns, analysis: StudyAnalysis) -> str:
    for axis in ("order", "seed") if arm.winner is not None else ():
        if moved := analysis.transfer_loss(arm, axis):
            return f"tuned on another {axis}, it {lost_in_tuning(moved, arm)}"
    worst = worst_order(arm)
    return f"{worst[1]:.1f} on {data_name(arm)} data in its worst order" if worst else ABSENT


def _cost(arm: ArmRuns) -> str:
    cells = (amount(arm.footprint[name]) if name in arm.footprint else ABSENT for name in FOOTPRINT)
    return ", ".join(cells) if arm.footprint else ABSENT
