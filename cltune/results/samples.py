"""Fetches the few whole records that figures over tasks and steps are drawn from."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from cltune.results.arms import ArmRuns
from cltune.results.records import RunRecord
from cltune.results.study import StudyResults
from cltune.results.table import finished

MOST_HEADLINE_RUNS = 60
MOST_OTHER_RUNS = 10


class Samples:
    """Each record is fetched once, and how many are fetched does not grow with the study."""

    def __init__(self, results: StudyResults) -> None:
        self._fetch = results.records
        self._known: dict[str, RunRecord] = {}

    def of(self, rows: pd.DataFrame, most: int = MOST_OTHER_RUNS) -> list[RunRecord]:
        keys = list(finished(rows)["run"].iloc[:most])
        if missing := [key for key in keys if key not in self._known]:
            self._known |= self._fetch(missing)
        return [self._known[key] for key in keys if key in self._known]

    def headline(self, arm: ArmRuns) -> list[RunRecord]:
        return self.of(arm.headline, MOST_HEADLINE_RUNS)

    def first_error(self, arm: ArmRuns) -> str | None:
        keys = list(arm.rows.loc[arm.rows["status"] == "failed", "run"].iloc[:1])
        return next((record.error for record in self._fetch(keys).values()), None) if keys else None


def square(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Ragged rows as a square matrix, with NaN for what is missing."""
    matrix = np.full((len(rows), len(rows)), np.nan)
    for index, row in enumerate(rows):
        matrix[index, : min(len(row), len(rows))] = row[: len(rows)]
    return matrix


def over_time(
    stretches: Iterable[tuple[int, Sequence[float], Sequence[float | None]]], how: str
) -> pd.Series:
    """Combines runs' (task, fraction of the task done, values) into one curve, with task n from n to n + 1.

    Tasks differ in length between orders, so each run is first interpolated to the same points.
    """
    by_task: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for task, done, values in stretches:
        heights = np.array(values, dtype=float)
        if len(heights) == len(done) and np.isfinite(heights).any():
            by_task.setdefault(task, []).append((np.array(done, dtype=float), heights))
    pieces = []
    for task, runs in sorted(by_task.items()):
        points = max((done for done, _ in runs), key=len)
        heights = pd.DataFrame(
            [np.interp(points, done, values) for done, values in runs], columns=task + 1 + points
        )
        pieces.append(heights.agg(how))
    return pd.concat(pieces) if pieces else pd.Series(dtype=float)


def fractions(steps: Sequence[int], total: int) -> list[float]:
    return [step / max(total, *steps, 1) for step in steps]
