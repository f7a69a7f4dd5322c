"""The one ranking, for samplers, pruning, the dashboard's best trial and the report."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TypeVar

from cltune.results.scores import score_of

Candidate = TypeVar("Candidate")


def ranking_value(column: str, runs: Iterable[tuple[str, float]]) -> float:
    """The mean score of (status, score) pairs, with a diverged run worse than any healthy one can be.

    A dead network forgets nothing and stops early. On such scores, fewer diverged runs always win.
    """
    score = score_of(column)
    worst = -1.0 if score.kind == "accuracy" else -score.beyond * score.direction
    return fmean(worst if status == "diverged" else value for status, value in runs)


def best_first(column: str, values: Mapping[Candidate, float]) -> list[Candidate]:
    """By their `ranking_value`. Ties keep their order, and what was not measured comes last."""
    sign = -score_of(column).direction
    return sorted(values, key=lambda key: math.inf if math.isnan(values[key]) else sign * values[key])
