"""Small operations on the table of runs, and on the settings in it."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from cltune.results.ranking import ranking_value
from cltune.results.scores import score_of, validation_column

DRAW = ["seed", "order"]
Level = float | str


def level(value: Any) -> Level:
    """A setting as something to group and sort by: 1 and 1.0 are one level, and an unset key is one too."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if isinstance(value, list | tuple):
        return "[" + ", ".join(f'"{item}"' if isinstance(item, str) else str(item) for item in value) + "]"
    if pd.isna(value):
        return "none"
    return float(value) if isinstance(value, Real) else str(value)


def in_order(levels: Iterable[Level]) -> list[Level]:
    """The distinct levels: words as they came, then numbers ascending."""
    distinct = list(dict.fromkeys(levels))
    words: list[Level] = [value for value in distinct if isinstance(value, str)]
    return words + sorted(value for value in distinct if not isinstance(value, str))


def is_weight(key: str) -> bool:
    return key.startswith("lambda.")


def finished(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with scores. Diverged runs are among them, at chance."""
    scored = rows["status"].isin(("complete", "diverged")).to_numpy()
    return rows.copy(deep=False) if scored.all() else rows[scored]  # picking from so many columns is slow


def comparable(rows: pd.DataFrame, column: str) -> pd.Series:
    """Scores by seed and order. Chance would flatter a change in accuracy, so there it counts as worst."""
    score, values = (
        score_of(column),
        rows[column].set_axis(pd.MultiIndex.from_arrays([rows[key] for key in DRAW])),
    )
    diverged = (rows["status"] == "diverged").to_numpy()
    return values.mask(diverged, -100.0 * score.direction) if score.kind == "change" else values


def unscored(rows: pd.DataFrame, column: str) -> int:
    """How many finished runs lack the score: their trainer gave none, or an older cltune stored them."""
    return int(comparable(finished(rows), column).isna().sum())


def of_every_run(rows: pd.DataFrame, column: str) -> pd.Series:
    """The scores, or none if a run lacks one: a mean of the others would pass for the mean of all."""
    return rows[column].iloc[:0] if unscored(rows, column) else rows[column]


def count_status(rows: pd.DataFrame, status: str) -> int:
    return int((rows["status"] == status).sum())


def all_diverged(rows: pd.DataFrame) -> bool:
    """Whether the runs are all dead. Chance can beat a poor score, but such an arm is never the better."""
    return 0 < count_status(rows, "diverged") == len(rows)


def merit(rows: pd.DataFrame, score: str) -> list[float]:
    """What each run counts for in a choice by this score: from validation data, and more is better."""
    column, sign = validation_column(score), score_of(score).direction
    return [sign * ranking_value(column, [run]) for run in zip(rows["status"], rows[column], strict=True)]


def score_limits(column: str) -> tuple[float, float]:
    limits = {"accuracy": (0.0, 100.0), "objective": (-math.inf, math.inf)}
    return limits.get(score_of(column).kind, (-100.0, 100.0))


def loss_limits(column: str, score: float) -> tuple[float, float]:
    """The least and the most that can be lost from this score. A negative loss is a gain."""
    low, high = sorted(score_of(column).direction * (score - end) for end in score_limits(column))
    return low, high
