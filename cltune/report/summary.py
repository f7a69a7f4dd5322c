"""A study on one screen: its headline, its ranking, how far to trust it, and what could change it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, zip_longest

from cltune.report.analysis import StudyAnalysis
from cltune.report.arm_kinds import described
from cltune.report.cautions import study_cautions
from cltune.report.comparisons import Comparison
from cltune.report.headline import headline, headline_over_conditions, named_pairs
from cltune.report.paper_tables import main_tables
from cltune.report.questions import verdicts
from cltune.report.questions.cost import costlier_text, footprint_cells
from cltune.report.questions.coverage import equivalent_text, guarantee, limits
from cltune.report.questions.rate import fixed_rates_text
from cltune.report.questions.scores import lacking_note, task_given_cells, task_given_note
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    benchmark_text,
    choice,
    counted,
    digits,
    gap_digits,
    group_title,
    headline_runs,
    inferred_text,
    listed,
    mean_and_sd,
    number,
    tuned_for,
)
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import score_name, split_name
from cltune.results.table import comparable, of_every_run
from cltune.support.text import first_few

WHAT, CHOSEN, MARK = "what it is", "chosen", "!"
_MOST_NAMED = 3
_OF_ARMS = {
    verdicts.SETTINGS_OPEN: "Tuning did not rule out other settings of {}.",
    verdicts.RIVALS_FAILED: "Draws of other settings of {} failed. Those may be better.",
    verdicts.NO_PARTNER: "Differences leave out the runs of {} that have no partner.",
}


@dataclass(frozen=True)
class Block:
    """Arms that can be ranked together. tables: the ranking, or with conditions one for each score."""

    title: str
    headline: list[str]
    tables: list[Table]


@dataclass(frozen=True)
class Summary:
    """arms: what they are and cost, unless the ranking says so. notes: how far to trust the ranking."""

    blocks: list[Block]
    arms: Table | None
    notes: list[str]
    cautions: list[str]


def summary_of(analysis: StudyAnalysis, emphasis: str = "Bold") -> Summary:
    """emphasis: how the reader sees a bold cell."""
    groups = analysis.groups
    arms = [arm for group in groups for arm in group.arms]
    cautions = study_cautions(groups, analysis.margin, in_full=False)
    if analysis.results.has_conditions:
        tables = main_tables([analysis], emphasis)
        block = Block(_benchmark(groups), headline_over_conditions(analysis), tables)
        shown = [found for group in groups for found in named_pairs(analysis, group)]
        notes = [fixed_rates_text(arms), *limits(analysis), inferred_text(arms)]
        # The main table's note has the settings that are open, and the pairs that are undecided.
        cautions += _caveats(analysis, shown, said=[verdicts.SETTINGS_OPEN, verdicts.NO_PARTNER])
        return Summary([block], _arms_table(groups), list(filter(None, notes)), cautions)
    blocks = [Block(group_title(own), headline(analysis, own), [_ranking(analysis, own)]) for own in groups]
    shown = [found for group in groups for _, found in _steps(analysis, group) if found]
    shown = list(dict.fromkeys([*shown, *(one for group in groups for one in named_pairs(analysis, group))]))
    cautions += [*_caveats(analysis, shown), *_on_undecided(analysis, shown)]
    return Summary(blocks, None, list(filter(None, _notes(analysis, arms, shown))), cautions)


def _benchmark(groups: Sequence[Group]) -> str:
    """The one benchmark, if the conditions share it."""
    titles = {benchmark_text(group.benchmark, group.task_identity) for group in groups}
    return titles.pop() if len(titles) == 1 else ""


def _steps(analysis: StudyAnalysis, group: Group) -> Iterator[tuple[ArmRuns, Comparison | None]]:
    """Each arm in order, and its comparison with the next, or with the one arm that the study names."""
    ranked, baseline = group.fully_scored, analysis.baseline(group)
    for arm, below in zip_longest(ranked, ranked[1:]):
        other = baseline or below
        yield arm, analysis.between(arm, other) if other and other is not arm else None


def _ranking(analysis: StudyAnalysis, group: Group) -> Table:
    baseline, ranked = analysis.baseline(group), group.fully_scored
    heading, rows = f"against {baseline.name if baseline else 'the next'}", []
    for arm, found in _steps(analysis, group):
        row = {"arm": arm.name, WHAT: described(arm, group.arms) or ABSENT, CHOSEN: choice(arm)}
        row[split_name(group.score)] = mean_and_sd(comparable(arm.headline, group.score), ".1f")
        row |= task_given_cells(arm, ranked, ".1f") | _further_scores(analysis, arm)
        row |= footprint_cells([arm], ranked)
        rows.append(row | {heading: _verdict(analysis, found, arm) if found else ""})
    return Table.of("", rows, ("arm", WHAT, CHOSEN, heading)).without_empty_columns()


def _further_scores(analysis: StudyAnalysis, arm: ArmRuns) -> dict[str, str]:
    further = [score for score in analysis.by_score if score != analysis.score]
    means = (number(of_every_run(arm.headline, score).mean(), digits(score, "z.1f")) for score in further)
    return dict(zip(map(score_name, further), means, strict=True))


def _verdict(analysis: StudyAnalysis, found: Comparison, arm: ArmRuns) -> str:
    own, form, text = found.difference_for(arm), gap_digits(arm.score, "z.1f"), str(found.verdict_on(arm))
    if not math.isnan(own.value):
        text += f" {own.value:{gap_digits(arm.score, '+z.1f')}}"
        text += f" ({own.low:{form}} to {own.high:{form}})" if math.isfinite(own.low) else ""
        # A pair that was decided early has fewer draws than its arms' means.
        if any(len(one.headline) != found.judgement.runs for one in found.arms):
            text += f", {counted(found.judgement.runs, 'draw' if found.stage == 'verdict' else 'run')}"
    return f"{text} {MARK}" if verdicts.caveats(found, analysis) else text


def _arms_table(groups: Sequence[Group]) -> Table | None:
    everyone = [arm for group in groups for arm in group.arms]
    rows = []
    for name in dict.fromkeys(arm.name for arm in everyone):
        own = [arm for arm in everyone if arm.name == name]
        among = next(group.arms for group in groups if own[0] in group.arms)
        rows.append({"arm": name, WHAT: described(own[0], among) or ABSENT} | footprint_cells(own, everyone))
    table = Table.of("", rows, ("arm", WHAT)).without_empty_columns()
    return table if table.header[1:] else None


def _notes(analysis: StudyAnalysis, arms: Sequence[ArmRuns], shown: Sequence[Comparison]) -> Iterator[str]:
    if scored := [arm for arm in arms if len(arm.headline)]:
        several = any(len(arm.headline) > 1 for arm in scored)
        yield f"{'Mean ± sd over' if several else 'Each score is of'} {headline_runs(scored)}."
        yield task_given_note(scored)
    if further := [score_name(score) for score in analysis.by_score if score != analysis.score]:
        yield tuned_for(arms).replace("this score", " or ".join(further))
    yield from (lacking_note(arms, score) for score in analysis.by_score)
    yield "" if analysis.results.looks else guarantee(shown)
    if any(found.judgement.verdict in ("equivalent", "undecided") for found in shown):
        yield equivalent_text(analysis)
    yield from limits(analysis)
    yield fixed_rates_text(scored)
    yield inferred_text(arms)
    if sum(bool(group.ranked) for group in analysis.groups) > 1:
        yield "The tables differ in benchmark or task identity, so their scores cannot be compared."


def _caveats(analysis: StudyAnalysis, shown: Sequence[Comparison], said: Sequence[str] = ()) -> Iterator[str]:
    """Those of the verdicts' caveats that no caution has."""
    found = [(one, verdicts.caveats(one, analysis)) for one in shown]
    for kind, text in _OF_ARMS.items():
        names = dict.fromkeys(arm.name for _, own in found for arm in own.get(kind, ()))
        yield from [text.format(listed(names))] if names and kind not in said else []
    costlier = {
        arm.name: costlier_text(arm, other)
        for one, own in reversed(found)
        for arm, other in permutations(one.arms)
        if arm in own.get(verdicts.COSTLIER, ())
    }
    if costlier:
        more = f" Costs differ as much for {counted(len(costlier) - 1, 'more arm')}." * (len(costlier) > 1)
        yield next(reversed(costlier.values())) + more
    yield from verdicts.on_turns({arm: axis for one in shown for arm, axis in one.in_turn.items()})


def _on_undecided(analysis: StudyAnalysis, shown: Sequence[Comparison]) -> Iterator[str]:
    pairs: dict[str, list[str]] = {}
    for found in (found for found in shown if not found.decided and analysis.has_verdicts):
        names = " against ".join(arm.name for arm in found.arms)
        pairs.setdefault(verdicts.what_is_missing(found, analysis.results), []).append(names)
    yield from (f"{first_few(names, _MOST_NAMED)}: {reason}." for reason, names in pairs.items())
