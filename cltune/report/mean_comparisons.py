"""Is one arm better than another on average over the conditions?

Draw i has the same seed in every condition, so the conditions are averaged within each draw, and the usual
tests apply to those averages. Only the draws that both arms have in every condition count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from cltune.report.comparisons import Comparison, Evidence, collapses_of, judgement_of
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_text
from cltune.results.groups import judged_scores
from cltune.results.study import StudyResults
from cltune.stats.verdicts import Collapse


@dataclass(frozen=True, eq=False)
class MeanComparison(Comparison):
    """parts: the pair's comparison in each condition. `group` and `arms` are those of the first."""

    parts: tuple[Comparison, ...]

    @property
    def lacking(self) -> dict[ArmRuns, int]:
        return {arm: count for part in self.parts for arm, count in part.lacking.items()}

    def awaits_draws(self, results: StudyResults) -> bool:
        """Whether its draws stop short of the budget, as they do if the study was run without it."""
        return self.stage == "verdict" and not _budget_ended(results, self.evidence)


def compare_means(results: StudyResults, comparisons: Sequence[Comparison]) -> list[MeanComparison]:
    """For each pair that is compared once in every condition. They share a 5% of their own."""
    conditions = sorted({condition_text(arm.condition) for arm in results.arms})
    pairs: dict[frozenset[str], list[Comparison]] = {}
    for found in (found for found in comparisons if len(found.arms) == 2):
        pairs.setdefault(frozenset(arm.name for arm in found.arms), []).append(found)
    everywhere = [
        parts
        for parts in pairs.values()
        if parts[1:] and sorted(condition_text(part.group.condition) for part in parts) == conditions
    ]
    return [_mean_of(parts, results, len(everywhere) * len(judged_scores(results))) for parts in everywhere]


def _mean_of(parts: Sequence[Comparison], results: StudyResults, family: int) -> MeanComparison:
    first = parts[0]
    by_name = [{arm.name: own for arm, own in zip(p.arms, p.evidence, strict=True)} for p in parts]
    evidence = tuple(_averaged([own[arm.name] for own in by_name], first.stage) for arm in first.arms)
    rule = replace(first.rule, comparisons=family, collapses=collapses_of(evidence, first.weights))
    # One look is fair only at a number of draws that their scores did not pick.
    looked_at = replace(results, finished=_budget_ended(results, evidence))
    judgement = judgement_of(looked_at, first.stage, evidence, first.weights, rule)
    return MeanComparison(
        **vars(replace(first, evidence=evidence, rule=rule, judgement=judgement)), parts=(*parts,)
    )


def _budget_ended(results: StudyResults, evidence: Sequence[Evidence]) -> bool:
    if not (plan := results.verdict):
        return True
    return min(len(own.scores) for own in evidence) >= plan.most_draws or bool(
        plan.minutes and results.finished
    )


def _averaged(parts: Sequence[Evidence], stage: str) -> Evidence:
    if stage == "verdict":  # by their places, since conditions may fix different orders
        by_draw = zip(parts[0].scores, *(own.scores.values() for own in parts), strict=False)
        scores = {draw: fmean(values) for draw, *values in by_draw}
    else:
        scores = _on_shared_draws([own.scores for own in parts])
    # At worst, a seed that collapses does so in every condition.
    shifts, rates = zip(*((own.collapse.shift, own.collapse.rarest) for own in parts), strict=True)
    return replace(
        parts[0],
        scores=scores,
        at_best=_on_shared_draws([own.at_best for own in parts]),
        choosing=max(own.choosing for own in parts),
        copies=all(own.copies for own in parts),
        dead=all(own.dead for own in parts),
        failed=sum(own.failed for own in parts),
        lacking=sum(own.lacking for own in parts),
        training=repr([own.training for own in parts]),
        collapse=Collapse(fmean(shifts), min(rates)),
    )


def _on_shared_draws(parts: Sequence[dict[tuple[int, str], float]]) -> dict[tuple[int, str], float]:
    shared = (draw for draw in parts[0] if all(draw in own for own in parts))
    return {draw: fmean(own[draw] for own in parts) for draw in shared}
