"""A condition is what arms are tuned and compared within, such as one data set at one buffer size."""

import json
import re
from collections.abc import Mapping
from typing import Any

# By axis, which is a key or a named group of keys: the key's value, or the name of one of the group's levels.
Condition = Mapping[str, Any]
# The column of a table of runs that names the condition. Each axis has one too, with this and a dot in front.
CONDITION = "condition"
# The most arms × conditions.
MAX_CELLS = 1000
# Options of another trainer that, by their names, set a budget or a benchmark.
OUTSIDE_RESOURCES = re.compile("(?i)epoch|buffer|mem(ory)?_?size|data_?set|backbone|tasks|scenario")
_BUDGETS = ("method.buffer", "train.epochs", "train.steps")
_BENCHMARK = ("name", "root", "scenario", "tasks", "per_class", "imbalance", "blurry", "permute")


def is_budget_or_data(key: str) -> bool:
    """Tuning such a key only finds the easiest problem."""
    section, _, name = key.partition(".")
    if section == "trainer":
        return bool(OUTSIDE_RESOURCES.search(name))
    return key in _BUDGETS or (section == "data" and name in _BENCHMARK)


def level_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, default=str)


def condition_text(condition: Condition) -> str:
    return ", ".join(f"{axis} = {level_text(value)}" for axis, value in condition.items())


def condition_cells(condition: Condition) -> dict[str, Any]:
    """What names it in a row of a table. Lists are JSON text."""
    axes = {
        f"{CONDITION}.{axis}": level_text(value) if isinstance(value, list) else value
        for axis, value in condition.items()
    }
    return {CONDITION: condition_text(condition)} | axes if condition else {}


def name_under(contender: str, condition: Condition) -> str:
    """Each contender is an arm of its own under each condition, and is stored by this name."""
    return f"{contender} [{condition_text(condition)}]" if condition else contender


def contender_of(name: str, condition: Condition) -> str:
    return name.removesuffix(name_under("", condition))
