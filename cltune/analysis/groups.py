"""Sorts a study's arms into the groups within which they may be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cltune.analysis.arms import ArmRuns, Level, level
from cltune.results.conditions import (
    CONDITION,
    OUTSIDE_RESOURCES,
    Condition,
    condition_text,
    is_budget_or_data,
)
from cltune.results.ranking import best_first, ranking_value
from cltune.results.scores import TESTED, VALIDATED
from cltune.results.study import NUMBERS, StudyResults

_RESOURCES = ("train.", "model.", "method.", "data.augment", "data.normalize", "data.features")
_TOLD = {True: "given", False: "not given"}
_UNDER_STUDY = ("method.name", "train.ema", "train.eval_every", "train.eval_ahead")


@dataclass(frozen=True, eq=False)
class Group:
    """Arms with one condition, one benchmark and one rule on task identity, which is None if unknown."""

    benchmark: str
    task_identity: bool | None
    arms: tuple[ArmRuns, ...]
    score: str
    condition: Condition = field(default_factory=dict)

    @cached_property
    def ranked(self) -> list[ArmRuns]:
        """The arms that have a headline figure, best first."""
        scored = {arm: arm.headline for arm in self.arms if arm.headline[self.score].count()}
        values = {
            a: ranking_value(self.score, r[["status", self.score]].to_numpy()) for a, r in scored.items()
        }
        return best_first(self.score, values)


def unlike(arms: Sequence[ArmRuns]) -> dict[str, dict[Level, list[str]]]:
    """The settings that differ but are not under study, such as epochs, with the arms for each value."""
    found: dict[str, dict[Level, list[str]]] = {}
    for arm in arms:
        tuned = dict.fromkeys(arm.keys, "tuned") if arm.winner is None else arm.setting(arm.winner)
        own = arm.info.built_in
        for key, value in (({"method.buffer": None} if own else {}) | arm.info.settings | tuned).items():
            if (
                (key.startswith(_RESOURCES) and key not in _UNDER_STUDY)
                if own
                else OUTSIDE_RESOURCES.search(key)
            ):
                found.setdefault(key, {}).setdefault(level(value), []).append(arm.name)
    # What every arm tunes is under study too, unless it is a budget.
    tuned_by_all = {k for k in found if all(arm.info.built_in and k in arm.keys for arm in arms)}
    studied = {key for key in tuned_by_all if not is_budget_or_data(key)}
    return {key: names for key, names in found.items() if len(names) > 1 and key not in studied}


def reported_score(results: StudyResults) -> str:
    """The first objective, if the arms agree on it and it is an accuracy; otherwise FAA."""
    first, *others = {arm.objectives[0] for arm in results.arms} or {"faa"}
    return first if not others and first in TESTED else "faa"


def group_arms(results: StudyResults, only: str | None = None, validation: bool = False) -> list[Group]:
    """Every arm, or `only` one. An arm that searches over benchmarks appears once under each.

    With `validation`, every reported score is on validation data too, if the one arm has such data.
    """
    members: dict[tuple[str, str, bool | None], list[ArmRuns]] = {}
    score, runs = reported_score(results), results.runs
    contenders = list(dict.fromkeys(info.contender for info in results.arms))
    for info in results.arms:
        if only not in (None, info.name):
            continue
        index, condition = contenders.index(info.contender), condition_text(info.condition)
        rows = runs[runs["arm"] == info.contender]
        rows = _typed(rows[rows[CONDITION] == condition] if condition else rows, list(info.space))
        if on_test := bool(rows["faa"].count() and not rows["val_faa"].count()):
            rows = rows.assign(**{f"val_{name}": rows[name] for name in VALIDATED})
        score = "val_" * (validation and not on_test) + reported_score(results)
        ragged = results.imported is not None and not info.built_in and info.sampler != "race"
        # Tuning may be on another benchmark, but its cost belongs with the runs it chose for.
        tuning = rows["stage"].isin(("tuning", "pruned"))
        places = (
            rows[~tuning]
            .groupby(["benchmark", rows["task_identity"].map(_TOLD).fillna("")], sort=False)
            .groups
        )
        for (benchmark, given), own in places.items() or [(("No whole-sequence run yet", ""), [])]:
            arm = ArmRuns(info, index, rows[rows.index.isin(own) | tuning], score, on_test, ragged)
            members.setdefault((condition, benchmark, given == "given" if given else None), []).append(arm)
    return [
        Group(benchmark, told, tuple(arms), score, arms[0].info.condition)
        for (_, benchmark, told), arms in members.items()
    ]


def _typed(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    rows = rows.reindex(columns=list(dict.fromkeys([*rows.columns, *NUMBERS, *keys]))).reset_index(drop=True)
    levels = {key: pd.Series([level(value) for value in rows[key]], dtype=object) for key in keys}
    return rows.astype(dict.fromkeys(NUMBERS, float)).assign(**levels)
