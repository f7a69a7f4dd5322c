"""The text of `list`."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from cltune import registry
from cltune.config.features import feature_keys
from cltune.config.space import Search
from cltune.options import REQUIRED, options_of
from cltune.results.plans import VerdictPlan
from cltune.spec import InputOptions, Split, Train


def catalogue_text() -> str:
    lines = []
    for kind, entries in registry.BUILT_IN.items():
        lines.append(f"\n[{kind}] name =")
        for name, reference in entries.items():
            factory = registry.import_attribute(reference)
            summary = (inspect.getdoc(factory) or "").split("\n\n")[0].replace("\n", " ")
            lines.append(f"  {name}: {summary}")
            if kind == "method":
                lines += _terms(factory())
            if options := _options(factory):
                lines.append(f"      options: {options}")
    tables: dict[str, Callable[..., Any]] = {
        "[data], for every data set": Split,
        "[data], for your own inputs": InputOptions,
        "[data], for a frozen backbone": feature_keys,
        "[train]": Train,
        "[search]": Search,
        "[verdict]": VerdictPlan,
    }
    for title, factory in tables.items():
        lines.append(f"\n{title}\n  {_options(factory)}")
    return "\n".join(lines).strip()


def _terms(method: Any) -> list[str]:
    terms = method.terms(2)
    lines = [f"      terms (default λ): {', '.join(f'{term} ({value:g})' for term, value in terms.items())}"]
    for term, default in list(terms.items())[1:]:
        lines.append(
            f"      grid of lambda.{term}: {', '.join(f'{value:g}' for value in method.grid(term, default))}"
        )
    if method.infers_task:
        lines.append('      needs data.scenario = "task", or "class", where it infers the task')
    elif method.needs_task_identity:
        lines.append('      needs data.scenario = "task"')
    return lines


def _options(factory: Callable[..., Any]) -> str:
    def shown(default: Any) -> str:
        if default is REQUIRED:
            return " (required)"
        return " (unset)" if default is None else f" = {json.dumps(default, default=str)}"

    return ", ".join(name + shown(option.default) for name, option in options_of(factory).items())
