"""Settings and trials in the form in which Optuna takes them."""

import json
import math
import warnings
from collections.abc import Iterable, Sequence
from datetime import timedelta
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from cltune.config.space import Range
from cltune.results.ranking import ranking_value
from cltune.results.records import Outcome
from cltune.results.scores import COSTS, is_objective, split_name, validation_column
from cltune.spec import digest
from cltune.study.trial import Trial

if TYPE_CHECKING:
    from cltune.config.arm import Arm

# The attribute by which a trial is known again: a hash of its runs' keys.
MARK = "cell"
# That of the one trial which stands for an arm's fresh draws while they are trained.
DRAWS = "fresh draws"
ON_TEST = "on test data, as there is no validation score"


def distribution(values: list[Any], span: Range | None = None) -> BaseDistribution:
    if not all(type(value) in (int, float) for value in values):
        return CategoricalDistribution(sorted(map(_label, values)))
    low, high = min(values), max(values)
    log = span.log if span else low > 0
    if all(type(value) is int for value in values):
        return IntDistribution(low, high, log=log)
    ends = (low, high, span.low, span.high) if span else (low, high)
    return FloatDistribution(min(ends), max(ends), log=log)


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def name_objectives(study: optuna.Study, objectives: Sequence[str], on_test: bool = False) -> None:
    """Names the dashboard's axes. A trial's value is what it is ranked by, and so no plain mean."""
    columns = [name if on_test else validation_column(name) for name in objectives]
    penalties = (f"{ranking_value(column, [('diverged', 0)]):g}".replace("-", "−") for column in columns)
    names = [f"{split_name(c)}, {value} if diverged" for c, value in zip(columns, penalties, strict=True)]
    names = list(map(split_name, columns)) if is_objective(objectives[0]) else names  # it has no divergence
    if study.metric_names != names:
        with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental
            study.set_metric_names(names)


def parameters(params: dict[str, Any], distributions: dict[str, BaseDistribution]) -> dict[str, Any]:
    used = {key: distributions[key] for key in params}
    shown = {k: _label(v) if isinstance(used[k], CategoricalDistribution) else v for k, v in params.items()}
    return {"params": shown, "distributions": used}


def finished_trial(trial: Trial, arm: "Arm", distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    statuses = [outcome.status for outcome in trial.outcomes]
    attributes: dict[str, Any] = {MARK: mark_of(run.key for run in trial.runs), "runs": len(statuses)}
    attributes |= {status: statuses.count(status) for status in ("diverged", "failed")}
    state, values, curve = TrialState.FAIL, None, {}
    if not trial.failed:
        for name in trial.counted[0].scores:
            if (name.startswith("val_") or name in COSTS) and all(name in o.scores for o in trial.counted):
                attributes[name] = fmean(outcome.scores[name] for outcome in trial.counted)
        if "val_faa" not in attributes:
            attributes["value"] = ON_TEST
        elif trial.counted[1:]:
            attributes["val_faa_sd"] = stdev(outcome.scores["val_faa"] for outcome in trial.counted)
        curves = zip(*(outcome.curve for outcome in trial.counted), strict=False)
        curve = {task: fmean(accuracies) for task, accuracies in enumerate(curves, start=1)}
        state = TrialState.PRUNED if trial.stage == "pruned" or trial.dropped else TrialState.COMPLETE
        values = None if state == TrialState.PRUNED else [trial.value(name) for name in arm.search.objective]
        if values and any(map(math.isnan, values)):  # an outside trainer did not return this score
            state, values = TrialState.FAIL, None
    frozen = optuna.trial.create_trial(
        state=state,
        values=values,
        user_attrs=attributes,
        intermediate_values=curve,
        **parameters(trial.params, distributions),
    )
    # Its duration is the time that its runs took to train, whenever that was.
    seconds = sum(outcome.scores.get("seconds", 0.0) for outcome in trial.outcomes)
    assert frozen.datetime_complete
    frozen.datetime_start = frozen.datetime_complete - timedelta(seconds=min(seconds, 1e9))
    return frozen


def unfinished_trial(
    trial: Trial, done: list[Outcome], running: bool, distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    attributes: dict[str, Any] = {
        MARK: mark_of(run.key for run in trial.runs),
        "runs": len(done),
        "runs to come": len(trial.runs) - len(done),
    }
    scored = [outcome for outcome in done if "val_faa" in outcome.scores]
    attributes |= {"val_faa": fmean(outcome.scores["val_faa"] for outcome in scored)} if scored else {}
    curves = enumerate(zip(*(outcome.curve for outcome in scored), strict=False), start=1)
    return optuna.trial.create_trial(
        state=TrialState.RUNNING if running else TrialState.WAITING,
        user_attrs=attributes,
        intermediate_values={task: fmean(accuracies) for task, accuracies in curves},
        **parameters(trial.params, distributions),
    )


def draws_trial(done: int, to_come: int) -> FrozenTrial:
    attributes = {MARK: DRAWS, "runs": done, "runs to come": to_come}
    state = TrialState.RUNNING if to_come else TrialState.WAITING
    return optuna.trial.create_trial(state=state, user_attrs=attributes)


def mark_of(run_keys: Iterable[str]) -> str:
    return digest(sorted(run_keys))


def distributions(arm: "Arm") -> dict[str, BaseDistribution]:
    return {key: distribution(arm.values(key), axis.range) for key, axis in arm.space.items()}
