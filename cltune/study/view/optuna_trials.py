"""Settings in the form in which Optuna takes them."""

import json
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from cltune.results.scores import split_name, validation_column
from cltune.study.config.space import Range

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
    """For the dashboard's axes."""
    names = [split_name(name if on_test else validation_column(name)) for name in objectives]
    if study.metric_names != names:
        with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental
            study.set_metric_names(names)


def lasting(trial: FrozenTrial, seconds: float) -> FrozenTrial:
    """Its duration is the time that its runs took to train, whenever that was."""
    assert trial.datetime_complete
    trial.datetime_start = trial.datetime_complete - timedelta(seconds=min(seconds, 1e9))
    return trial


def parameters(params: dict[str, Any], distributions: dict[str, BaseDistribution]) -> dict[str, Any]:
    used = {key: distributions[key] for key in params}
    shown = {k: _label(v) if isinstance(used[k], CategoricalDistribution) else v for k, v in params.items()}
    return {"params": shown, "distributions": used}
