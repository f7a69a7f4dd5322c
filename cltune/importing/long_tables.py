"""Folds a table that has several rows for each run, by task or by how far it had come, into one row a run."""

import math
from statistics import fmean
from typing import Any

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import fault
from cltune.outside.matrices import looks_transposed, rows_filled
from cltune.results.study import NUMBERS

# By the number of tasks trained, from 0, and by task: a score.
_Entries = dict[tuple[int, int], float]


def last_rows(rows: pd.DataFrame, runs: pd.Series) -> pd.DataFrame:
    """Each run's row from furthest on. A run that diverged on the way stays diverged."""
    diverged = (rows["status"] == "diverged").groupby(runs).transform("any")
    last = rows["after"].fillna(-math.inf).groupby(runs).idxmax()
    return rows.assign(status=rows["status"].mask(diverged, "diverged"))[rows.index.isin(last)]


def folded_tasks(rows: pd.DataFrame, runs: pd.Series, roles: dict[str, str], certain: bool) -> pd.DataFrame:
    """One row for each run of a table with a row for each task. certain: the roles cannot be swapped."""
    folded: dict[Any, dict[str, Any]] = {}
    for _, place in rows.groupby(["benchmark", "condition"], sort=False):
        names = (
            sorted(set(place["task"].dropna())) if "after" in roles else list(place["task"].dropna().unique())
        )
        after = _tasks_trained(place["after"], names, roles) if "after" in roles else len(names) - 1
        place = place.assign(task=place["task"].map({name: at for at, name in enumerate(names)}), after=after)
        for _, own in place.groupby(runs, sort=False):
            folded[own.index[0]] = _run(own, names, roles, certain)
    firsts = rows[rows.index.isin(list(folded))]
    results = pd.DataFrame([folded[row] for row in firsts.index], firsts.index)
    # The other scores in such a table are of one task too.
    return firsts.assign(**dict.fromkeys(NUMBERS, math.nan) | dict(results.items()))


def _tasks_trained(after: pd.Series, tasks: list[Any], roles: dict[str, str]) -> pd.Series:
    """For each row the last task trained, counted from 0. The two columns need not count alike."""
    levels = sorted(set(after.dropna()))
    at_the_end = len(levels) == 1 and bool(tasks) and levels[0] >= tasks[-1]
    if at_the_end or len(levels) in (len(tasks), len(tasks) + 1):  # one more is from before any training
        first = len(tasks) - len(levels)
    elif levels == tasks[: len(levels)]:
        first = 0
    else:
        raise CltuneError(
            f"the column {roles['task']!r} has {len(tasks)} tasks, but {roles['after']!r} has {len(levels)} "
            "values that do not count them. Keep only the rows from the end of each task."
        )
    return after.map({level: at for at, level in enumerate(levels, first)})


def _run(own: pd.DataFrame, names: list[Any], roles: dict[str, str], certain: bool) -> dict[str, Any]:
    """A run's status, its final accuracies, and its matrices where all of their entries are there."""
    tasks, row = len(names), own.index[0]
    run: dict[str, Any] = {"faa": math.nan, "val_faa": math.nan, "test": [], "validation": []}
    last = own[own["after"] == own["after"].max()]
    said = set(own["status"]) & {"diverged"} or set(last["status"]) - {"complete"}
    if said or last.empty:
        return run | {"status": min(said, default="failed")}
    lacking = sorted(set(range(tasks)) - set(last["task"]))
    if last["after"].iloc[0] < tasks - 1 or (lacking and "after" not in roles):
        return run | {"status": "pruned"}
    if lacking:
        raise fault(
            last.index[0],
            roles["task"],
            f"this run has no row for task {names[lacking[0]]:g} after its last task. Each run needs one for "
            f"every task. Or {roles['task']!r} and {roles['after']!r} are swapped, or a measurement that "
            "splits the runs must be left out with --ignore.",
        )
    for score, name in (("faa", "test"), ("val_faa", "validation")):
        measured = own.dropna(subset=[score, "after", "task"])
        entries: _Entries = {(int(a), int(t)): v for a, t, v in measured[["after", "task", score]].to_numpy()}
        square = [[entries.get((after, task)) for task in range(tasks)] for after in range(tasks)]
        if not certain and all(None not in line for line in square) and looks_transposed(square):
            raise fault(
                row,
                roles[score],
                f"this run is better on tasks to come than on those it has learned, so {roles['task']!r} and "
                f"{roles['after']!r} look swapped. If they are not, remove the rows of tasks to come.",
            )
        matrix: list[list[Any]] = [line[: after + 1] for after, line in enumerate(square)]
        if None in matrix[-1]:
            continue
        if rows_filled(matrix) < tasks:
            raise fault(
                last.index[0], roles[score], "every accuracy after the last task is 0, as if not measured."
            )
        run[score] = fmean(matrix[-1])
        if all(None not in line for line in matrix):
            run[name] = matrix
    return run | {"status": "complete"}
