"""Reads Optuna's studies as runs. A study says what its parameters, states and direction are."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from cltune.errors import CltuneError, OptionError, suggest
from cltune.importing.cells import cleaned
from cltune.importing.columns import Layout, key_of
from cltune.importing.run_names import DEFAULTS, MOST_ARMS
from cltune.importing.runs import MOST_HYPERPARAMETERS, Runs, counts_text, imported_text, varying
from cltune.importing.statuses import numbered_alike, without_pruned_winners
from cltune.report.wording import listed
from cltune.results.conditions import CONDITION, is_budget, level_text, name_under
from cltune.results.scores import objective_column, score_of
from cltune.results.study import ArmInfo

_ROLES = ("arm", "seed", "order", CONDITION)
_FOR_TABLES = ("hyperparameters", "unit", "chance", "minimize")


def read_studies(studies: Sequence[optuna.Study], layout: Layout) -> Runs:
    """Each study is an arm, unless a parameter or user attribute is given that role."""
    if given := [flag for flag in _FOR_TABLES if getattr(layout, flag)]:
        raise OptionError(f"--{given[0]}", "is for tables, and not for an Optuna study.")
    if twice := [name for name, count in Counter(s.study_name for s in studies).items() if count > 1]:
        raise CltuneError(f"two of the studies are called {twice[0]!r}.")
    score = _objective(studies)
    trials = [trial for study in studies for trial in _trials(study)]
    roles = _roles(layout, {name for _, _, values in trials for name in values})
    taken = {*layout.ignore, *(name for names in roles.values() for name in names)}
    keys = {name: _key(name) for _, trial, _ in trials for name in trial.params if name not in taken}
    # Between arms, a tuned budget would pass for a better method.
    budgets = [name for name in keys if (studies[1:] or "arm" in roles) and _is_tuned_budget(name, trials)]
    keys = {name: key for name, key in keys.items() if name not in budgets}
    found, counts = [], Counter[tuple[str, str]]()
    conditions: dict[str, dict[str, Any]] = {}
    distributions: dict[str, dict[str, set[BaseDistribution]]] = {}
    for study, trial, values in trials:
        if why := _left_out(trial, study, values, roles):
            counts[why, "trial"] += 1
            continue
        condition = {axis: _cell(values.get(axis, "none")) for axis in (*roles.get(CONDITION, ()), *budgets)}
        row = DEFAULTS | {"arm": study} | _labels(trial, study, values, roles) | _result(trial, score)
        row["contender"] = row["arm"]
        arm = row["arm"] = name_under(str(row["arm"]), condition)
        conditions |= {arm: condition} if condition else {}
        found.append(row | {key: _cell(trial.params.get(name)) for name, key in keys.items()})
        for name in trial.params.keys() & keys:
            distributions.setdefault(arm, {}).setdefault(keys[name], set()).add(trial.distributions[name])
    scored = {row["arm"]: row["contender"] for row in found if row["status"] == "complete"}
    wanted = [row["contender"] for row in found] + ([] if "arm" in roles and found else _names(studies))
    if unscored := [arm for arm in wanted if arm not in scored.values()]:
        raise CltuneError(f"{unscored[0]!r} has no complete, feasible trial with a finite value.")
    stranded = sum(row["arm"] not in scored for row in found)
    counts["Left out, as no trial of their arm and condition is complete", "trial"] = stranded
    found = [row for row in found if row["arm"] in scored]
    if len(scored) > MOST_ARMS or len(keys) > MOST_HYPERPARAMETERS:
        raise CltuneError(f"the limits are {MOST_ARMS} arms and {MOST_HYPERPARAMETERS} parameters.")
    names = list(keys.values())
    rows = _one_row_each(pd.DataFrame(found, dtype=object).astype({score: float}), names, score, counts)
    arms = {
        str(arm): _arm(str(arm), own, names, distributions.get(str(arm), {}), score)
        for arm, own in rows.groupby("arm", sort=False)
    }
    notes = [
        *imported_text(rows, conditions, ", from Optuna", varying(rows, names)),
        *_notes(studies, score, roles),
        *(f"A budget is never tuned, so {name} is a condition." for name in budgets),
        *counts_text(counts),
    ]
    return Runs(rows, names, {}, notes, conditions, arms)


def _trials(study: optuna.Study) -> list[tuple[str, FrozenTrial, dict[str, Any]]]:
    """Each trial, with its study's name and all that could give it an arm, a seed or a condition."""
    shared, trials = study.user_attrs, study.get_trials(deepcopy=False)
    return [(study.study_name, trial, shared | trial.user_attrs | trial.params) for trial in trials]


def _is_tuned_budget(name: str, trials: list[tuple[str, FrozenTrial, dict[str, Any]]]) -> bool:
    tried = {(study, trial.params[name]) for study, trial, _ in trials if name in trial.params}
    return is_budget(name) and len(tried) > len({study for study, _ in tried})


def _names(studies: Sequence[optuna.Study]) -> list[str]:
    return [study.study_name for study in studies]


def _objective(studies: Sequence[optuna.Study]) -> str:
    """The column of the first objective, on which the studies must agree."""
    names = sorted({own[0] for study in studies if (own := study.metric_names)})
    directions = {study.directions[0] for study in studies}
    if names[1:] or len(directions) > 1:
        cause = f"measure {listed(map(repr, names))}" if names[1:] else "differ in their direction"
        raise CltuneError(f"the studies {cause}, and so cannot be compared.")
    return objective_column(directions.pop().name.lower(), names[0] if names else "objective")


def _roles(layout: Layout, known: set[str]) -> dict[str, list[str]]:
    """By role, its parameters or attributes. Only a condition may have several."""
    roles = {"seed": ["seed"]} if "seed" in known and "seed" not in layout.ignore else {}
    for role, given in layout.columns.items():
        if role not in _ROLES:
            raise OptionError("--column", f"an Optuna study takes the roles {listed(_ROLES)}, not {role!r}.")
        roles[role] = [name.strip() for name in given.split(",")] if role == CONDITION else [given]
    for name in (*layout.ignore, *(name for names in roles.values() for name in names)):
        if name not in known:
            raise CltuneError(f"no parameter or user attribute is called {name!r}. {suggest(name, known)}")
    return roles


def _left_out(trial: FrozenTrial, study: str, values: Mapping[str, Any], roles: dict[str, list[str]]) -> str:
    """Why a trial is no run. Empty if it is one."""
    if not trial.state.is_finished():
        return "Left out, as running or waiting"
    if any(value > 0 for value in trial.constraints.values()):
        return "Left out, as breaking a constraint"
    for role, name in ((role, name) for role, names in roles.items() for name in names):
        if name not in values and trial.state == TrialState.COMPLETE:
            advice = " To do without seeds, give --ignore seed." if name == role == "seed" else ""
            raise CltuneError(f"trial {trial.number} of {study!r} has no {name!r}, as others do.{advice}")
        if name not in values:
            return f"Left out, as failed or pruned before it had its {role}"
    return ""


def _labels(
    trial: FrozenTrial, study: str, values: Mapping[str, Any], roles: dict[str, list[str]]
) -> dict[str, Any]:
    labels = {
        role: level_text(_cell(values[name]))
        for role in ("arm", "order", "seed")
        for name in roles.get(role, ())
    }
    seed = labels.get("seed", "0")
    if not seed.removeprefix("-").isdecimal() or len(seed) > 19 or abs(int(seed)) >= 2**63:
        raise CltuneError(f"trial {trial.number} of {study!r}: a seed must be a whole number, not {seed!r}.")
    return labels | {"seed": int(seed), "trial": trial.number, "task_identity": None}


def _result(trial: FrozenTrial, score: str) -> dict[str, Any]:
    """A pruned trial's value is only its last report, and an infinite one has no place in a mean."""
    if trial.state == TrialState.COMPLETE and math.isfinite(trial.values[0]):
        return {"status": "complete", score: trial.values[0]}
    return {"status": "pruned" if trial.state == TrialState.PRUNED else "failed", score: math.nan}


def _key(name: str) -> str:
    # Under its own name, this one would pass for a setting of cltune's trainer.
    return f"param.{name}" if name == "method.name" else key_of(f"params_{name}")


def _cell(value: Any) -> Any:
    """A value as it can be stored. Text stays as it is."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str) else cleaned(value)


def _one_row_each(
    rows: pd.DataFrame, keys: list[str], score: str, counts: Counter[tuple[str, str]]
) -> pd.DataFrame:
    """A sampler may propose a setting again. Its best try would be the luckiest, so take the mean."""
    runs = numbered_alike(rows, ["arm", "seed", "order", *keys])
    complete = rows["status"] == "complete"
    again = runs.iloc[(~complete).argsort(kind="stable")].duplicated().reindex(rows.index)
    counts["Averaged with an earlier trial of the same setting and seed", "trial"] = (again & complete).sum()
    counts["Dropped, as failed or pruned but tried again", "trial"] = (again & ~complete).sum()
    rows = rows.assign(**{score: rows[score].groupby(runs).transform("mean")})[~again]
    counts["Failed, or with an infinite value", "trial"] = (rows["status"] == "failed").sum()
    counts["Pruned, and so not chosen", "trial"] = (rows["status"] == "pruned").sum()
    first = rows["trial"].groupby(numbered_alike(rows, ["arm", *keys])).transform("first")
    return without_pruned_winners(rows.assign(trial=first), keys)


def _arm(
    name: str, rows: pd.DataFrame, keys: list[str], declared: dict[str, set[BaseDistribution]], score: str
) -> ArmInfo:
    searched, tried = varying(rows, keys), rows[rows["status"] != "failed"]
    settings = {key: tried[key].iloc[0] for key in keys if key not in searched and tried[key].count()}
    levels = {key: list(tried[key].unique()) for key in searched}
    # Optuna does not store the sampler. A grid shows in its values, which meet other keys' or other seeds.
    count = len(tried.drop_duplicates(searched)) if searched else 1
    crossed = bool(searched[1:]) or len(tried) >= 2 * count
    is_grid = crossed and 2 * count > math.prod(map(len, levels.values()))
    space = {key: _space(declared[key], values, is_grid) for key, values in levels.items()}
    return ArmInfo(name, settings, space, "grid" if is_grid else "Optuna", objectives=(score,))


def _space(declared: set[BaseDistribution], values: list[Any], is_grid: bool) -> Any:
    """A key's choices or range. The range may have been widened on the way, and a grid may not fill it."""
    ranges = [own for own in declared if isinstance(own, FloatDistribution | IntDistribution)]
    given = [value for value in values if value is not None]
    if len(ranges) < len(declared):
        choices = (c for own in declared if isinstance(own, CategoricalDistribution) for c in own.choices)
        return list(dict.fromkeys([*map(_cell, choices), *given]))
    ends = given + ([] if is_grid else [end for own in ranges for end in (own.low, own.high)])
    if min(ends) == max(ends):  # one value, which only some trials have
        return given
    log = all(own.log for own in ranges) and min(ends) > 0
    integer = all(isinstance(own, IntDistribution) for own in ranges)
    return {"low": min(ends), "high": max(ends), "log": log, "integer": integer}


def _notes(studies: Sequence[optuna.Study], score: str, roles: dict[str, list[str]]) -> Iterator[str]:
    objective = score_of(score)
    yield f"{'Higher' if objective.direction > 0 else 'Lower'} {objective.label} is better."
    if any(study.directions[1:] for study in studies):
        yield "That is the first of several objectives, and the others are not read."
    if "seed" not in roles:
        yield "No parameter or user attribute is called seed. If one is the seed, give --column seed=NAME."
    if renamed := [f"{name} as {role}" for role, names in roles.items() for name in names if name != role]:
        yield f"Read {listed(renamed)}."
