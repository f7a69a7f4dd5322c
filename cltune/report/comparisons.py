"""Is one arm better than another? One type answers that, and one function says by which test."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from cltune.report.ablation import Planned, ablation_effects
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_text
from cltune.results.groups import Group, judged_scores
from cltune.results.scores import score_of
from cltune.results.stages import Label
from cltune.results.study import StudyResults
from cltune.results.table import (
    DRAW,
    all_diverged,
    comparable,
    count_status,
    finished,
    merit,
    score_limits,
    unscored,
)
from cltune.stats.in_turn import leaders, look_both_ways
from cltune.stats.intervals import Interval
from cltune.stats.sequential import judge
from cltune.stats.verdicts import (
    RAREST_COLLAPSE,
    Collapse,
    Judgement,
    Rule,
    Verdict,
    look_at_draws,
    look_at_runs,
    weighted_sums,
)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The runs of one arm that a comparison rests on.

    scores: by seed and order, signed so that more is better. dead: they all diverged. failed: runs
    without any score. lacking: finished runs without this one.
    training: equal for arms that differ only in their EMA, and so collapse together.
    collapse: how far the score falls in a collapse, and the lowest rate to allow for.
    choosing: if its seeds, or orders, took turns to choose and score, which of the two; see `_in_turn`.
    at_best: the same as `scores`, or if they took turns, those of its winner on all runs.
    copies: another trainer gave one score for every seed, and so may have ignored the seed.
    """

    scores: dict[tuple[int, str], float]
    dead: bool
    failed: int
    training: str
    collapse: Collapse
    lacking: int
    choosing: str
    at_best: dict[tuple[int, str], float]
    copies: bool


@dataclass(frozen=True, eq=False)
class Comparison:
    """A weighted sum of arms' scores, and its verdict: one arm minus another, or an effect of the ablation.

    stage: of the runs behind it, which is "verdict", "confirm" or "search".
    """

    group: Group
    label: str
    arms: tuple[ArmRuns, ...]
    weights: tuple[float, ...]
    stage: Label
    evidence: tuple[Evidence, ...]
    rule: Rule
    judgement: Judgement

    @property
    def difference(self) -> Interval:
        """In the score's own sign, which for forgetting is the other one."""
        found = self.judgement.difference
        return found if score_of(self.group.score).direction > 0 else found.negated()

    @property
    def decided(self) -> bool:
        return self.judgement.verdict != "undecided"

    @property
    def flattered(self) -> bool:
        """Whether the arm that is ahead diverged in every run."""
        return _flattered(self.evidence, self.judgement)

    @property
    def from_copies(self) -> bool:
        """Whether the seed changed nothing in any arm, so that nothing shows how runs vary."""
        return _from_copies(self.evidence)

    @property
    def failed(self) -> dict[ArmRuns, int]:
        return {arm: own.failed for arm, own in zip(self.arms, self.evidence, strict=True) if own.failed}

    @property
    def lacking(self) -> dict[ArmRuns, int]:
        return {arm: own.lacking for arm, own in zip(self.arms, self.evidence, strict=True) if own.lacking}

    @property
    def spare(self) -> dict[ArmRuns, int]:
        """By arm, the runs that a paired look at the runs at hand has no partner for."""
        judged = self.judgement
        if self.stage == "verdict" or not judged.paired or math.isnan(judged.difference.value):
            return {}
        only_chose = {
            draw
            for arm, own in zip(self.arms, self.evidence, strict=True)
            if own.choosing
            for draw in set(arm.search[DRAW].itertuples(False, None)) - own.scores.keys()
        }
        scores = ([v for draw, v in own.scores.items() if draw not in only_chose] for own in self.evidence)
        counts = (int(np.isfinite(own).sum()) - judged.runs for own in scores)
        return {arm: count for arm, count in zip(self.arms, counts, strict=True) if count}

    @property
    def in_turn(self) -> dict[ArmRuns, str]:
        """The arms that one number both chose and scored, with the axis that took turns."""
        return {arm: own.choosing for arm, own in zip(self.arms, self.evidence, strict=True) if own.choosing}

    def difference_for(self, arm: ArmRuns) -> Interval:
        """Of a pair: this arm's score minus the other's."""
        return self.difference if arm is self.arms[0] else self.difference.negated()

    def verdict_on(self, arm: ArmRuns) -> Verdict:
        """The verdict on a pair, as seen from one of its arms."""
        mirrored: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}
        verdict = self.judgement.verdict
        return verdict if arm is self.arms[0] else mirrored.get(verdict, verdict)


def compare(results: StudyResults, groups: Sequence[Group]) -> list[Comparison]:
    """The study's planned comparisons, each with its verdict."""
    drawing = rests_on_draws(results)
    planned = [(group, own) for group in groups for own in _planned(group, results)]
    # Each condition is a question of its own, so its comparisons, on all scores, share a 5% of their own.
    family = Counter(condition_text(group.condition) for group, _ in planned * len(judged_scores(results)))
    evidence_of, found = cache(_evidence), []
    for group, (label, arms, weights) in planned:
        stage: Label = "verdict" if drawing else "confirm" if all(a.confirmed for a in arms) else "search"
        evidence = tuple(evidence_of(arm, stage, results.chance.get(group.benchmark, 0.0)) for arm in arms)
        lowest, highest = score_limits(group.score)
        bound = sum(map(abs, weights)) * (highest - lowest) / 2
        rule = Rule(
            results.margin, family[condition_text(group.condition)], collapses_of(evidence, weights), bound
        )
        judgement = judgement_of(results, stage, evidence, weights, rule)
        found.append(Comparison(group, label, arms, weights, stage, evidence, rule, judgement))
    return found


def judgement_of(
    results: StudyResults, stage: str, evidence: Sequence[Evidence], weights: tuple[float, ...], rule: Rule
) -> Judgement:
    """The test's outcome, unless runs that are missing or dead would make it mislead."""
    if any(own.lacking for own in evidence):
        return Judgement(0, "one look")
    found = _tested(results, stage, evidence, weights, rule)
    # A failed run may be the very one that would turn the verdict. Only a table's cannot be run again.
    if any(own.failed for own in evidence) and (stage == "verdict" or results.imported is None):
        return Judgement(found.runs, found.basis)
    if _from_copies(evidence):
        return replace(found, difference=Interval(found.difference.value), verdict="undecided")
    if found.verdict in ("better", "worse") and _flattered(evidence, found):
        return replace(found, verdict="undecided")
    return found


def _from_copies(evidence: Sequence[Evidence]) -> bool:
    return all(own.copies for own in evidence)


def _flattered(evidence: Sequence[Evidence], found: Judgement) -> bool:
    return len(evidence) == 2 and evidence[not found.difference.value > 0].dead


def _tested(
    results: StudyResults, stage: str, evidence: Sequence[Evidence], weights: tuple[float, ...], rule: Rule
) -> Judgement:
    """The one choice of test: sequential for draws that go on until they decide, and else a single look."""
    if stage != "verdict" or not (plan := results.verdict):
        scores = [own.scores for own in evidence]
        if any(own.choosing for own in evidence):
            return look_both_ways(scores, [own.at_best for own in evidence], weights, rule)
        return look_at_runs(scores, weights, rule)
    count = min(plan.most_draws, *(len(own.scores) for own in evidence))
    differences = weighted_sums([list(own.scores.values())[:count] for own in evidence], weights)
    if not plan.draws:
        return judge(differences, rule, budget_ended=results.finished or count == plan.most_draws)
    return look_at_draws(differences, rule) if count == plan.draws else Judgement(count, "one look")


def rests_on_draws(results: StudyResults) -> bool:
    """Whether its verdicts are from fresh draws. A table cannot be asked for any, but may bring them."""
    return bool(results.verdict and (results.imported is None or (results.runs["stage"] == "verdict").any()))


def _planned(group: Group, results: StudyResults) -> Iterator[Planned]:
    arms = group.arms if results.verdict else group.ranked
    against = results.verdict and results.verdict.against
    pairs = list(combinations(arms, 2))
    if against:
        pairs = [(a, b) for b in arms if b.name == against for a in arms if a is not b]
    yield from ((f"{a.name} − {b.name}", (a, b), (1.0, -1.0)) for a, b in pairs)
    if not against:
        yield from ablation_effects(group)


def _evidence(arm: ArmRuns, stage: Label, chance: float) -> Evidence:
    score, tuned = score_of(arm.score), arm.chosen_runs
    asked = arm.at_winner(arm.headline_label if stage == "confirm" else stage)
    choosing = ""
    # Under "transfer", another benchmark made the choice.
    if stage == "search" and arm.on_test and arm.keys and arm.info.protocol != "transfer":
        choosing = max(DRAW, key=lambda axis: arm.rows[axis].nunique())
        asked = _in_turn(arm, choosing)
    rows = arm.draws if stage == "verdict" else finished(asked)
    healthy = tuned.loc[tuned["status"] == "complete", arm.score].mean()
    if math.isnan(healthy) and count_status(tuned, "complete"):  # tuning's runs lack this score
        healthy = 100.0 if score.kind == "accuracy" else 0.0
    fall = healthy - chance if score.kind == "accuracy" else 100 + score.direction * healthy
    collapse = Collapse(-fall if fall > 0 else 0, 0 if count_status(tuned, "diverged") else RAREST_COLLAPSE)
    chosen = {"arm": arm.name} if arm.winner is None else arm.setting(arm.winner)
    training = repr(sorted((arm.info.settings | chosen | {"train.ema": None}).items()))
    scores = (score.direction * comparable(rows, arm.score)).to_dict()
    failed, lacking = count_status(asked, "failed"), unscored(rows, arm.score)
    best = finished(tuned) if choosing else rows
    at_best = (score.direction * comparable(best, arm.score)).to_dict() if choosing else scores
    dead = all_diverged(rows)
    return Evidence(
        scores, dead, failed, training, collapse, lacking, choosing, at_best, arm.are_copies(best)
    )


def _in_turn(arm: ArmRuns, axis: str) -> pd.DataFrame:
    """For each seed (or order) but the first, the runs of the setting that led on those before it."""
    runs, scored = arm.search, finished(arm.search)
    if scored.empty:
        return scored
    # Where only the best went on to more seeds, the seeds that picked them must come first.
    tried = arm.stage("search", "pruned").groupby(axis)["trial"].nunique()
    turns = tried.sort_values(ascending=False, kind="stable").index
    table = scored.assign(merit=merit(scored, arm.objective)).pivot_table("merit", "trial", DRAW)
    leading = leaders(table.to_numpy(), turns.get_indexer(table.columns.get_level_values(axis)))
    due = {turns[turn]: table.index[row] for turn, row in leading.items()}
    return runs[runs["trial"] == runs[axis].map(due)]


def collapses_of(evidence: Sequence[Evidence], weights: tuple[float, ...]) -> tuple[Collapse, ...]:
    by_training: dict[str, Collapse] = defaultdict(lambda: Collapse(0))
    for own, weight in zip(evidence, weights, strict=True):
        known = by_training[own.training]
        shift = known.shift + weight * own.collapse.shift
        by_training[own.training] = Collapse(shift, min(known.rarest, own.collapse.rarest))
    return tuple(collapse for collapse in by_training.values() if collapse.shift)
