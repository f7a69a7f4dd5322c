"""Settings in the form in which Optuna takes them."""

import json
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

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


def parameters(params: dict[str, Any], distributions: dict[str, BaseDistribution]) -> dict[str, Any]:
    used = {key: distributions[key] for key in params}
    shown = {k: _label(v) if isinstance(used[k], CategoricalDistribution) else v for k, v in params.items()}
    return {"params": shown, "distributions": used}
