"""The conventions of the tools whose tables are read, each known by its columns."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.literals import dictionary

# What the tools put in front of a parameter, a measurement or a label.
PREFIX = re.compile(r"(?i)^((params|metrics|config|summary|tags)[./]|params_|user_attrs_)")
# The columns, and roles, in which the reader of Mammoth's log hands on each run's accuracy matrices.
MATRICES = {"test": "test matrix", "validation": "validation matrix"}


@dataclass(frozen=True)
class Tool:
    """One tool's way of writing a table.

    wrote: whether a table with these columns is its own. marks: what starts the name of each parameter.
    roles: by role, its column. unused: its own columns that are neither roles nor settings.
    family: the columns with a run's name and its parent's. unit: of its accuracies, if it fixes one.
    """

    name: str
    wrote: Callable[[set[str]], bool]
    marks: tuple[str, ...] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    family: tuple[str, str] | None = None
    unit: str | None = None


def _any_starts(names: set[str], *prefixes: str) -> bool:
    return any(name.startswith(prefixes) for name in names)


_TOOLS = (
    Tool(
        "Mammoth's log",
        lambda names: {"model", *MATRICES.values()} <= names,
        marks=("config/",),
        roles={"arm": "model", **MATRICES},
        unit="percent",
    ),
    Tool(
        "Avalanche's log",
        lambda names: {"eval_exp", "training_exp", "eval_accuracy"} <= names,
        roles={"faa": "eval_accuracy", "after": "training_exp", "task": "eval_exp"},
        unused=("eval_loss", "forgetting"),
        unit="fraction",
    ),
    Tool(
        "Optuna's trials",
        lambda names: (
            _any_starts(names, "params_")
            and (bool(names & {"number", "state"}) or _any_starts(names, "value", "user_attrs_"))
        ),
        marks=("params_",),
    ),
    Tool(
        "Ray Tune's results",
        lambda names: _any_starts(names, "config/") and bool(names & {"trial_id", "training_iteration"}),
        marks=("config/",),
        roles={"after": "training_iteration", "seconds": "time_total_s"},
    ),
    Tool(
        "MLflow's runs",
        lambda names: _any_starts(names, "params."),
        marks=("params.",),
        family=("run_id", "tags.mlflow.parentRunId"),
    ),
    Tool("a tracker's runs", lambda names: _any_starts(names, "config/", "config."), ("config/", "config.")),
)
PLAIN = Tool("", lambda names: True)


def tool_of(names: list[str]) -> Tool:
    if {"training_exp", "epoch", "training_accuracy"} <= set(names):
        raise CltuneError("is Avalanche's log of training, with no test scores. Import its eval_results.csv.")
    return next((tool for tool in _TOOLS if tool.wrote(set(names))), PLAIN)


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with one value in each cell and one name for each column.

    Optuna can name columns on two levels, and an export through Weights & Biases' API has whole
    dictionaries under `config` and `summary`.
    """
    if isinstance(frame.columns, pd.MultiIndex):
        return frame.set_axis(["_".join(filter(None, map(str, name))) for name in frame.columns], axis=1)
    if not frame.columns.is_unique or not {"config", "summary"} <= set(frame.columns):
        return frame
    parts = [frame.drop(columns=["config", "summary"])]
    for name in ("config", "summary"):
        cells = [cell if isinstance(cell, dict) else dictionary(str(cell)) for cell in frame[name]]
        if None in cells:
            return frame
        flat = [dict(_leaves(name, cell)) for cell in cells]
        parts.append(pd.DataFrame(flat, frame.index, dtype=object))
    return pd.concat(parts, axis=1)


def _leaves(name: str, value: object) -> list[tuple[str, object]]:
    if not isinstance(value, dict):
        return [(name, value)]
    return [leaf for key, inner in value.items() for leaf in _leaves(f"{name}/{key}", inner)]
