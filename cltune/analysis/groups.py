"""Sorts a study's arms into the groups within which they may be compared."""

from dataclasses import dataclass

import pandas as pd

from cltune.analysis.arms import MEASURES, SCORES, Arm
from cltune.analysis.wording import direction, level
from cltune.results import StudyResults


@dataclass(frozen=True, eq=False)
class Group:
    """Arms with one benchmark and one rule on task identity. `task_identity` is None until a run says."""

    benchmark: str
    task_identity: bool | None
    arms: tuple[Arm, ...]
    score: str

    @property
    def title(self) -> str:
        given = {True: "given", False: "not given", None: "not yet known"}[self.task_identity]
        return f"{self.benchmark}; task identity {given} at test time"

    @property
    def ranked(self) -> list[Arm]:
        """The arms that have a headline figure, best first."""
        scored = [arm for arm in self.arms if arm.headline[self.score].count()]
        return sorted(scored, key=lambda arm: -direction(self.score) * arm.headline_score)


def reported_score(results: StudyResults) -> str:
    """The first objective, if the arms agree on it and it is an accuracy; otherwise FAA."""
    first, *others = {arm.objectives[0] for arm in results.arms} or {"faa"}
    return first if not others and first in SCORES else "faa"


def group_arms(results: StudyResults, only: str | None = None, validation: bool = False) -> list[Group]:
    """Every arm, or `only` one. An arm that searches over benchmarks appears once under each.

    With `validation`, every reported score is on validation data too.
    """
    score = "val_" * validation + reported_score(results)
    members: dict[tuple[str, bool | None], list[Arm]] = {}
    for index, info in enumerate(results.arms):
        if only not in (None, info.name):
            continue
        rows = _typed(results.runs[results.runs["arm"] == info.name], list(info.space))
        # Tuning may be on another benchmark, but its cost belongs with the runs it chose for.
        tuning = rows["stage"].isin(("tuning", "pruned"))
        places = _places(rows[~tuning], results.runs)
        for place in places.unique() if len(places) else [("No whole-sequence run yet", None)]:
            own = rows.index.isin([row for row, other in places.items() if other == place])
            members.setdefault(place, []).append(Arm(info, index, rows[own | tuning], score))
    return [Group(*place, tuple(arms), score) for place, arms in members.items()]


def _typed(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    numeric = [*MEASURES, "cost_seconds", "cost_steps"]
    rows = rows.reindex(columns=list(dict.fromkeys([*rows.columns, *numeric, *keys]))).reset_index(drop=True)
    levels = {key: pd.Series([level(value) for value in rows[key]], dtype=object) for key in keys}
    return rows.astype(dict.fromkeys(numeric, float)).assign(**levels)


def _places(rows: pd.DataFrame, everyone: pd.DataFrame) -> pd.Series:
    """(benchmark, task identity) by row. A pending row may not know the second, and takes its peers'."""
    known: dict[str, bool] = {}
    for peers in (everyone, rows):
        distinct = peers[["benchmark", "task_identity"]].dropna().drop_duplicates()
        known |= {benchmark: bool(given) for benchmark, given in distinct.to_numpy()}
    places = [
        (benchmark, known.get(benchmark) if pd.isna(given) else bool(given))
        for benchmark, given in zip(rows["benchmark"], rows["task_identity"], strict=True)
    ]
    return pd.Series(places, index=rows.index, dtype=object)
