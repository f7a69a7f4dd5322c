"""The texts of `plan` and `list`."""

import inspect
import json
from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Any

from cltune import registry
from cltune.options import REQUIRED, options_of
from cltune.spec import Split, Train
from cltune.store.database import NoStorageError
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.study.columns import columns
from cltune.study.coordinator import quiet_optuna
from cltune.study.definition import Study
from cltune.study.plan import configurations, plan_arm
from cltune.study.space import Search


def plan_text(study: Study, location: Location) -> str:
    try:
        store = Store(location, create=False)
    except NoStorageError:
        store = None
    with quiet_optuna(), closing(store) if store else nullcontext():
        plans = [plan_arm(arm, store) for arm in study.arms]
    rows: list[list[Any]] = [["arm", "searches", "configurations", "runs", "stored", "to train"]]
    for arm, plan in zip(study.arms, plans, strict=True):
        about, left = "~" * bool(plan.undecided), len(plan.missing) + plan.undecided
        count = configurations(arm) or f"{arm.search.minutes:g} min"
        rows.append(
            [
                arm.name,
                ", ".join(arm.space) or "-",
                count,
                f"{about}{len(plan.stored) + left}",
                len(plan.stored),
                f"{about}{left}",
            ]
        )
    stored = len({key for plan in plans for key in plan.stored})
    undecided = sum(plan.undecided for plan in plans)
    left = len({key for plan in plans for key in plan.missing}) + undecided
    total = f"{study.name}: {stored + left} runs needed, {stored} already stored, {left} to train."
    return f"{columns(rows)}\n\n{total}" + " ~ marks estimates: those arms choose as they go." * bool(
        undecided
    )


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
    for title, factory in (("[data], for every data set", Split), ("[train]", Train), ("[search]", Search)):
        lines.append(f"\n{title}\n  {_options(factory)}")
    return "\n".join(lines).strip()


def _terms(method: Any) -> list[str]:
    terms = method.terms(2)
    lines = [f"      terms (default λ): {', '.join(f'{term} ({value:g})' for term, value in terms.items())}"]
    for term, default in list(terms.items())[1:]:
        lines.append(
            f"      grid of lambda.{term}: {', '.join(f'{value:g}' for value in method.grid(term, default))}"
        )
    return lines + ['      needs data.scenario = "task"'] * method.needs_task_identity


def _options(factory: Callable[..., Any]) -> str:
    def shown(default: Any) -> str:
        if default is REQUIRED:
            return " (required)"
        return " (unset)" if default is None else f" = {json.dumps(default, default=str)}"

    return ", ".join(name + shown(option.default) for name, option in options_of(factory).items())
