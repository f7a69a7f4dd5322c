"""Sorts a study's arms into the groups within which they may be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cltune.results.arms import ArmRuns
from cltune.results.conditions import (
    CONDITION,
    Condition,
    condition_text,
)
from cltune.results.ranking import best_first
from cltune.results.scores import TESTED, VALIDATED, is_objective
from cltune.results.stages import PARTIAL
from cltune.results.study import NUMBERS, StudyResults
from cltune.results.table import Level, all_diverged, comparable, level, unscored

_TOLD = {True: "given", False: "not given"}


@dataclass(frozen=True, eq=False)
class Group:
    """Arms with one condition, one benchmark and one rule on task identity, which is None if unknown."""

    benchmark: str
    task_identity: bool | None
    arms: tuple[ArmRuns, ...]
    score: str
    condition: Condition = field(default_factory=dict)

    @property
    def labels(self) -> Mapping[str, str]:
        return self.arms[0].labels

    @cached_property
    def has_robustness(self) -> bool:
        return any(len(arm.stage("robustness")) for arm in self.arms)

    @cached_property
    def ranked(self) -> list[ArmRuns]:
        """The arms that have a headline figure, best first, by the scores that the verdicts use."""
        means = {arm: comparable(arm.headline, self.score).mean() for arm in self.arms}
        ranked = best_first(self.score, {arm: mean for arm, mean in means.items() if pd.notna(mean)})
        return sorted(ranked, key=lambda arm: all_diverged(arm.headline))

    @cached_property
    def fully_scored(self) -> list[ArmRuns]:
        """The ranked arms, without those of which some runs lack the score."""
        return [arm for arm in self.ranked if not unscored(arm.headline, self.score)]


def unlike(arms: Sequence[ArmRuns]) -> dict[str, dict[Level, list[str]]]:
    """The settings that differ but are not under study, such as epochs, with the arms for each value."""
    found: dict[str, dict[Level, list[str]]] = {}
    # What every arm tunes, or tries at other values, is under study too, unless it is a budget.
    tried = [{*arm.keys, *(["train.lr"] if arm.rate_probed else [])} for arm in arms]
    for arm in arms:
        for key, value in arm.resources.items():
            tuned = any(key in other.keys for other in arms) and all(key in own for own in tried)
            if arm.info.is_budget(key) or not tuned:
                found.setdefault(key, {}).setdefault(value, []).append(arm.name)
    return {key: names for key, names in found.items() if len(names) > 1}


def reported_score(results: StudyResults) -> str:
    """The first objective, if the arms agree on it and it is no cost; otherwise FAA."""
    first, *others = {arm.objectives[0] for arm in results.arms} or {"faa"}
    return first if not others and (first in TESTED or is_objective(first)) else "faa"


def judged_scores(results: StudyResults) -> list[str]:
    """The scores that get verdicts, the reported one first."""
    return list(
        dict.fromkeys([reported_score(results), *(results.verdict.scores if results.verdict else ())])
    )


def group_arms(
    results: StudyResults, labels: Mapping[str, str] | None = None, score: str = ""
) -> list[Group]:
    """The study's groups. An arm that searches over benchmarks appears once under each."""
    members: dict[tuple[str, str, bool | None], list[ArmRuns]] = {}
    score, runs = score or reported_score(results), results.runs
    contenders = list(dict.fromkeys(info.contender for info in results.arms))
    for info in results.arms:
        index, condition = contenders.index(info.contender), condition_text(info.condition)
        rows = runs[runs["arm"] == info.contender]
        rows = _typed(rows[rows[CONDITION] == condition] if condition else rows, list(info.space))
        main = info.final_score
        validated = f"val_{main}" in rows and rows[f"val_{main}"].count()
        if on_test := bool((info.own_columns or rows[main].count()) and not validated):
            rows = rows.assign(**{f"val_{name}": rows[name] for name in (*VALIDATED, *info.own_columns)})
        facts = (
            on_test,
            info.name in results.with_gaps,
            tuple(results.winners.get(info.name, ())),
            labels or {},
        )
        # Tuning may be on another benchmark, but its cost belongs with the runs it chose for.
        tuning, told = rows["stage"].isin(PARTIAL), rows["task_identity"].map(_TOLD).fillna("")
        places = rows[~tuning].groupby(["benchmark", told], sort=False).groups
        for (benchmark, given), own in places.items() or [(("No whole-sequence run yet", ""), [])]:
            arm = ArmRuns(info, index, rows[rows.index.isin(own) | tuning], score, *facts)
            members.setdefault((condition, benchmark, given == "given" if given else None), []).append(arm)
    return [
        Group(benchmark, told, tuple(arms), score, arms[0].info.condition)
        for (_, benchmark, told), arms in members.items()
    ]


def _typed(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    rows = rows.reindex(columns=list(dict.fromkeys([*rows.columns, *NUMBERS, *keys]))).reset_index(drop=True)
    levels = {key: pd.Series([level(value) for value in rows[key]], dtype=object) for key in keys}
    return rows.astype(dict.fromkeys(NUMBERS, float)).assign(**levels)
