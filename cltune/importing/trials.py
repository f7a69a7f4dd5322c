"""Sorts a table's runs into arms and trials, in the form in which a study is stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from cltune.errors import CltuneError, suggest
from cltune.importing.cells import plain_text
from cltune.importing.columns import MATRICES
from cltune.importing.exports import About
from cltune.importing.runs import Runs, varying
from cltune.results.plans import VerdictPlan
from cltune.results.records import Outcome, RunRecord
from cltune.results.scores import is_objective
from cltune.results.stages import RATES
from cltune.results.study import NUMBERS, ArmInfo, StudyResults
from cltune.spec import CORRECTIONS, digest
from cltune.store.loading import joined
from cltune.store.rows import StudyRow, TrialRow

_MOST_LEVELS = 30
_NO_SCORE = "This run came without a score, or failed, or ended early."


@dataclass(frozen=True)
class Imported:
    study: StudyRow
    trials: list[TrialRow]
    records: dict[str, RunRecord]

    @property
    def identity(self) -> str:
        return digest([vars(self.study), [vars(trial) for trial in self.trials]])

    def results(self) -> StudyResults:
        outcomes = {key: Outcome.of(record) for key, record in self.records.items()}
        return joined(self.study, self.trials, outcomes, {}, lambda keys: {k: self.records[k] for k in keys})


def imported(runs: Runs, name: str, margin: float | None, against: str | None) -> Imported:
    by_arm = dict(list(runs.rows.groupby("arm", sort=False)))
    arms = [
        replace(
            runs.arms.get(arm) or _arm(arm, rows, runs.keys, runs.about.get(arm)),
            name=arm,
            optuna_study=f"{name}/{arm}",
            condition=runs.conditions.get(arm, {}),
        )
        for arm, rows in by_arm.items()
    ]
    against = against and plain_text(against)
    if against is not None and against not in (known := {arm.contender for arm in arms}):
        raise CltuneError(f"--against: there is no arm {against!r}. {suggest(against, known)}")
    # A margin of one point means nothing on an objective's unknown scale.
    usual = VerdictPlan(margin=0) if arms[0].own_columns else VerdictPlan()
    whole = next(iter(runs.about.values()), About(arms[0], usual, {}, True))
    given = {key: value for key, value in (("margin", margin), ("against", against)) if value is not None}
    plan = replace(whole.verdict or VerdictPlan(), **given) if given else whole.verdict  # type: ignore[arg-type]
    stored = [vars(arm) for arm in arms]
    study = StudyRow(
        name, 1, "", [], stored, whole.finished, CORRECTIONS, plan.to_store() if plan else None, runs.notes
    )
    keys = [key for key in runs.keys if any(key in arm.space for arm in arms)]
    records: dict[str, RunRecord] = {}
    trials = [trial for rows in by_arm.values() for trial in _trials(rows, keys, whole.chance, records)]
    return Imported(study, trials, records)


def _arm(name: str, rows: pd.DataFrame, keys: list[str], about: About | None) -> ArmInfo:
    searched = varying(rows[~rows["stage"].isin(RATES)], keys)
    if about and set(searched) <= about.arm.space.keys() <= set(keys):
        return about.arm
    scored = rows[rows["status"] != "failed"]
    settings = {key: scored[key].iloc[0] for key in keys if key not in searched and scored[key].count()}
    levels = {key: list(scored[key].unique()) for key in searched}
    tried = len(scored.drop_duplicates(searched)) if searched else 1
    is_grid = 2 * tried >= math.prod(map(len, levels.values())) and all(
        len(v) <= 10 * _MOST_LEVELS for v in levels.values()
    )
    space = {key: values if is_grid else _span(values) for key, values in levels.items()}
    protocol = "first-k" if "final" in set(rows["stage"]) else "whole"
    objective = next(filter(is_objective, rows.columns), "faa").removeprefix("val_")
    # Under this name, a setting would make the arm pass for one of cltune's own trainer.
    settings.pop("method.name", None)
    return ArmInfo(name, settings, space, "grid" if is_grid else "random", protocol, (objective,))


def _span(values: list[Any]) -> Any:
    if len(values) <= _MOST_LEVELS or not all(type(value) in (int, float) for value in values):
        return values
    low, high = min(values), max(values)
    whole = all(type(value) is int for value in values)
    return {"low": low, "high": high, "log": 0 < 20 * low <= high, "integer": whole}


def _trials(
    rows: pd.DataFrame, keys: list[str], chance: dict[str, float], records: dict[str, RunRecord]
) -> Iterator[TrialRow]:
    """An arm's trials. Adds their runs to `records`, under keys that no trained run can have."""
    trials: dict[tuple[Any, ...], TrialRow] = {}
    numbers: set[int] = set()
    columns = {name: rows[name].tolist() for name in rows.columns}
    measured = [name for name in (*NUMBERS, *filter(is_objective, columns)) if name in columns]
    for cells in zip(*columns.values(), strict=True):
        run = dict(zip(columns, cells, strict=True))
        values, place = {key: run[key] for key in keys}, (run["benchmark"], "", run["task_identity"])
        if (setting := (run["stage"], run["trial"], *place, *values.values())) not in trials:
            number = run["trial"] if type(run["trial"]) is int and 0 <= run["trial"] < 2**30 else len(trials)
            while number in numbers:
                number += 1
            numbers.add(number)
            guessing = chance.get(run["benchmark"], 0.0)
            trials[setting] = TrialRow(run["arm"], number, run["stage"], values, *place, 0, [], guessing)
        scores = {name: run[name] for name in measured if not math.isnan(run[name])}
        matrices = {name: run[name] for name in MATRICES if run.get(name) and run["status"] != "failed"}
        results = run["status"], scores | matrices
        key = digest(["imported", run["arm"], setting, run["seed"], run["order"], *results])
        error = _NO_SCORE if run["status"] == "failed" else None
        draw = run["seed"], run["order"], bool(run["task_identity"])
        records[key] = RunRecord(
            key, run["status"], values, *draw, "", error=error, reported=scores, **matrices
        )
        trials[setting].cells.append([key, run["seed"], run["order"], None])
    yield from sorted(trials.values(), key=lambda trial: trial.number)
