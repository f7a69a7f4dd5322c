"""The one analysis of a study, which the terminal, report, dashboard, exports and Python all show."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial, wraps
from typing import Any, TypeVar

from cltune.report.comparisons import Comparison, compare
from cltune.report.mean_comparisons import MeanComparison, compare_means
from cltune.report.rivals import rivals_of
from cltune.results.arms import ArmRuns
from cltune.results.conditions import name_under
from cltune.results.groups import Group, group_arms, judged_scores, reported_score
from cltune.results.samples import Samples
from cltune.results.study import StudyResults

MOST_COMPARISONS = 20
# Each arm's answers take a while, and few people read those of the 50th best.
MOST_ARMS_IN_FULL = 12
Subject = TypeVar("Subject")
Answer = TypeVar("Answer")


class StudyAnalysis:
    """A study's groups, comparisons and rivals. Each is worked out once, when first asked for.

    All of it is about one score, by default the one that was tuned. `by_score` leads to the others.
    """

    def __init__(
        self, results: StudyResults, labels: Mapping[str, str] | None = None, score: str = ""
    ) -> None:
        self.results, self.labels, self.score = results, labels, score or reported_score(results)
        self.margin, self.samples = results.margin, Samples(results)
        self.rivals = cache(partial(rivals_of, margin=results.margin))
        self.answered: dict[tuple[object, object], Any] = {}  # see `once`

    @cached_property
    def groups(self) -> list[Group]:
        return group_arms(self.results, self.labels, self.score)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return compare(self.results, self.groups) if self.score in judged_scores(self.results) else []

    @cached_property
    def mean_comparisons(self) -> list[MeanComparison]:
        return compare_means(self.results, self.comparisons)

    def on(self, score: str) -> "StudyAnalysis":
        """The same groups and arms, in the same order and at the same settings, by another score."""
        return self.by_score.get(score) or StudyAnalysis(self.results, self.labels, score)

    @cached_property
    def by_score(self) -> dict[str, "StudyAnalysis"]:
        """The analysis of each score that gets verdicts."""
        return {
            score: self if score == self.score else StudyAnalysis(self.results, self.labels, score)
            for score in judged_scores(self.results)
        }

    def by_each_score(self, group: Group) -> list[tuple["StudyAnalysis", Group]]:
        """One of its groups, as the analysis of each score has it."""
        return [(own, own.groups[self.groups.index(group)]) for own in self.by_score.values()]

    @property
    def on_all_scores(self) -> list[tuple[Comparison, "StudyAnalysis"]]:
        """Every comparison, with the analysis that it belongs to."""
        return [(found, own) for own in self.by_score.values() for found in own.comparisons]

    @property
    def has_verdicts(self) -> bool:
        """Whether its comparisons may be quoted. Those from the runs that tuned its arms may not."""
        confirmed = {found.stage for found in self.comparisons} == {"confirm"}
        return bool(self.results.verdict or self.results.imported is not None or confirmed)

    @cached_property
    def tuned_on_draws(self) -> bool:
        """Whether tuning went on during the draws. A table shows that only by its rivals' runs."""
        results = self.results
        if results.imported is not None:
            return bool((results.runs["stage"] == "rival").any())
        return bool(results.verdict and results.verdict.settings == "best")

    def within(self, group: Group) -> list[Comparison]:
        return [found for found in self.comparisons if found.group is group]

    def foremost(self, group: Group) -> list[Comparison]:
        """A group's comparisons, or of many only those with its best arm."""
        planned = self.within(group)
        return [
            one for one in planned if len(planned) <= MOST_COMPARISONS or {*group.ranked[:1]} & {*one.arms}
        ]

    def baseline(self, group: Group) -> ArmRuns | None:
        """The arm that `verdict.against` names."""
        against = self.results.verdict and self.results.verdict.against
        return next((arm for arm in group.ranked if arm.name == against), None)

    def between(self, first: ArmRuns, second: ArmRuns) -> Comparison | None:
        """The comparison of two arms, either way round. None if the study plans none."""
        return self._pairs.get(frozenset((first, second)))

    @cached_property
    def _pairs(self) -> dict[frozenset[ArmRuns], Comparison]:
        return {frozenset(found.arms): found for found in self.comparisons}

    @cached_property
    def labelled(self) -> "StudyAnalysis":
        """The analysis under the study's labels, for pages. Tables of data keep the plain names."""
        results, labels = self.results, self.results.labels
        if not labels:
            return self
        names = {arm.contender: labels.get(arm.contender, arm.contender) for arm in results.arms}
        full = {arm.name: name_under(names[arm.contender], arm.condition) for arm in results.arms}
        renamed = replace(
            results,
            arms=tuple(replace(arm, name=full[arm.name]) for arm in results.arms),
            runs=results.runs.assign(arm=results.runs["arm"].map(names)),
            verdict=results.verdict
            and replace(results.verdict, against=names.get(results.verdict.against or "")),
            winners={full[name]: trials for name, trials in results.winners.items()},
            with_gaps=frozenset(full[name] for name in results.with_gaps),
            labels={},
        )
        return StudyAnalysis(renamed, labels)


def once(question: Callable[[StudyAnalysis, Subject], Answer]) -> Callable[[StudyAnalysis, Subject], Answer]:
    """Keeps a question's answer for each arm or group with the analysis, for all outputs to share."""

    @wraps(question)
    def answer(analysis: StudyAnalysis, subject: Subject) -> Answer:
        if (question, subject) not in analysis.answered:
            analysis.answered[question, subject] = question(analysis, subject)
        return analysis.answered[question, subject]

    return answer
