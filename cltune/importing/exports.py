"""Reads what cltune's own export says about its arms."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from cltune.errors import CltuneError
from cltune.results.plans import VerdictPlan
from cltune.results.scores import SCORES, is_objective
from cltune.results.study import ABOUT, ArmInfo


@dataclass(frozen=True)
class About:
    """What the rows do not say about an arm."""

    arm: ArmInfo
    verdict: VerdictPlan | None
    chance: dict[str, float]
    finished: bool


def descriptions(table: pd.DataFrame, attributes: dict[Any, Any]) -> tuple[pd.DataFrame, dict[Any, About]]:
    """The table without them, and the descriptions: a DataFrame's by arm, and a file's by row."""
    if any(map(is_objective, table)):
        raise CltuneError(
            "is the export of an Optuna study, or of --minimize. Share that with `cltune pack`."
        )
    try:
        given = json.loads(attributes.get(ABOUT, "{}"))
        given |= {row: json.loads(text) for row, text in table.get(ABOUT, {}).items() if text is not None}
        named = {where: own | {"arm": own["arm"] | {"name": ""}} for where, own in given.items()}
        found = TypeAdapter(dict[Any, About]).validate_python(named)
        if all(own.arm.objectives and {*own.arm.objectives} <= {*SCORES} for own in found.values()):
            return table.drop(columns=ABOUT, errors="ignore"), found
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise CltuneError(f"the column {ABOUT!r} is damaged. Remove it.")
