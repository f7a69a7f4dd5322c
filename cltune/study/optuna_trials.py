"""Settings and trials in the form in which Optuna takes them."""

import json
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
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
ON_TEST = "on test data, as there is no validation score"


def distribution(values: list[Any], span: Range | None = None) -> BaseDistribution:
    if not all(type(value) in (int, float) for value in values):
        return CategoricalDistribution(sorted(map(as_choice, values)))
    low, high = min(values), max(values)
    log = span.log if span else low > 0
    if all(type(value) is int for value in values):
        return IntDistribution(low, high, log=log)
    ends = (low, high, span.low, span.high) if span else (low, high)
    return FloatDistribution(min(ends), max(ends), log=log)


def as_choice(value: Any) -> str:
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
    shown = {
        k: as_choice(v) if isinstance(used[k], CategoricalDistribution) else v for k, v in params.items()
    }
    return {"params": shown, "distributions": used}


def finished_trial(trial: Trial, arm: "Arm", mark: str, space: dict[str, BaseDistribution]) -> FrozenTrial:
    """No test score goes in, unless the trainer gave no other."""
    statuses = Counter(outcome.status for outcome in trial.outcomes)
    attributes: dict[str, Any] = {MARK: mark, "runs": len(trial.outcomes)}
    attributes |= {status: statuses[status] for status in ("diverged", "failed") if statuses[status]}
    counted = [] if trial.failed else trial.counted
    state, values = TrialState.FAIL, None
    if counted and (trial.stage == "pruned" or trial.dropped):
        state, attributes = TrialState.PRUNED, attributes | _means(counted, ["val_faa"])
    elif counted:
        attributes |= _means(counted, [n for n in counted[0].scores if n.startswith("val_") or n in COSTS])
        if "val_faa" in attributes and counted[1:]:
            attributes["val_faa_sd"] = stdev(outcome.scores["val_faa"] for outcome in counted)
        found = [trial.value(name) for name in arm.search.objective]
        if not any(map(math.isnan, found)):  # an outside trainer need not return every score
            state, values = TrialState.COMPLETE, found
    attributes |= {"value": ON_TEST} if counted and "val_faa" not in attributes else {}
    return optuna.trial.create_trial(
        state=state,
        values=values,
        user_attrs=attributes,
        intermediate_values=_curve(counted),
        **parameters(trial.params, space),
    )


def unfinished_trial(
    trial: Trial, done: list[Outcome], running: bool, mark: str, space: dict[str, BaseDistribution]
) -> FrozenTrial:
    scored = [outcome for outcome in done if "val_faa" in outcome.scores]
    return optuna.trial.create_trial(
        state=TrialState.RUNNING if running else TrialState.WAITING,
        user_attrs={MARK: mark} | ({"runs": len(done)} if done else {}) | _means(scored, ["val_faa"]),
        intermediate_values=_curve(scored),
        **parameters(trial.params, space),
    )


def _means(outcomes: list[Outcome], names: list[str]) -> dict[str, Any]:
    shared = (name for name in names if outcomes and all(name in outcome.scores for outcome in outcomes))
    return {name: fmean(outcome.scores[name] for outcome in outcomes) for name in shared}


def _curve(outcomes: list[Outcome]) -> dict[int, float]:
    return dict(enumerate(map(fmean, zip(*(outcome.curve for outcome in outcomes), strict=False)), start=1))


def mark_of(run_keys: Iterable[str]) -> str:
    return digest(sorted(run_keys))


def distributions(arm: "Arm") -> dict[str, BaseDistribution]:
    return {key: distribution(arm.values(key), axis.range) for key, axis in arm.space.items()}
