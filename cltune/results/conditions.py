"""A condition is what arms are tuned and compared within, such as one data set at one buffer size."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from cltune.options import bare

# By axis, which is a key or a named group of keys: the key's value, or the name of one of the group's levels.
Condition = Mapping[str, Any]
# The column of a table of runs that names the condition. Each axis has one too, with this and a dot in front.
CONDITION = "condition"
# The most arms × conditions.
MAX_CELLS = 1000
_BUDGETS = {
    "train.steps",
    "data.name",
    "data.root",
    "data.per_class",
    "data.imbalance",
    "data.blurry",
    "data.permute",
}
# What the field's trainers call their budgets and benchmarks. A study declares any others.
_USUAL = {"buffer", "buffersize", "memsize", "memorysize", "epochs", "nepochs", "numepochs", "trainepochs"}
_USUAL |= {"dataset", "backbone", "scenario", "tasks", "ntasks", "numtasks"}


def is_budget(key: str, declared: Collection[str] = ()) -> bool:
    """Whether the key sets a budget or the benchmark, so that tuning it only finds the easiest problem."""
    return key.lower() in declared or key in _BUDGETS or bare(key.rpartition(".")[2]) in _USUAL


def level_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, default=str)


def condition_text(condition: Condition) -> str:
    return ", ".join(f"{axis} = {level_text(value)}" for axis, value in condition.items())


def condition_cells(condition: Condition) -> dict[str, Any]:
    """The cells that name it in a row of a table. Lists are JSON text."""
    axes = {
        f"{CONDITION}.{axis}": level_text(value) if isinstance(value, list) else value
        for axis, value in condition.items()
    }
    return {CONDITION: condition_text(condition)} | axes if condition else {}


def name_under(contender: str, condition: Condition) -> str:
    """The name of the arm that a contender is under one condition."""
    return f"{contender} [{condition_text(condition)}]" if condition else contender


def contender_of(name: str, condition: Condition) -> str:
    return name.removesuffix(name_under("", condition))
