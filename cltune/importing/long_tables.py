"""Folds a table that has several rows for each run, by task or by how far it had come, into one row a run."""

import re
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.columns import OWN, Columns
from cltune.outside.matrices import looks_transposed
from cltune.results.conditions import level_text
from cltune.results.study import NUMBERS
from cltune.support.text import first_few

_SUM = re.compile(r"(?i)(total|all|overall|avg|average|mean|old|new|seen)\.?([ _-]?(acc\w*|tasks|classes))?")
_ROUNDING = 0.051
_MOST_LISTED = 25
_SWAPPED = "Are the columns for task and after swapped?"
_ONLY_FAA = "There is only FAA, as the rows do not show for every run which task was learned at each step."


def folded(rows: pd.DataFrame, columns: Columns, notes: list[str]) -> pd.DataFrame:
    """Each run's last row, with its final scores. One that has scores, but none from the end, is pruned."""
    runs = []
    for (benchmark, _), place in rows.sort_values("after", kind="stable").groupby(["benchmark", "condition"]):
        # A run that is alone under its condition has no others to show where that ends.
        peers = place if place["run"].nunique() > 1 else rows[rows["benchmark"] == benchmark]
        if "task" in columns.roles and place["faa"].count():
            scores = _of_tasks(place, columns, notes)
        else:
            scores = _of_curves(place, peers, columns, notes)
        last = place.drop_duplicates("run", keep="last").drop(columns=[*{*NUMBERS, *scores}])
        last = last.join(scores, "run")
        began = last["run"].isin(place.loc[place["faa"].notna(), "run"])
        status = last["status"].mask(began & last["faa"].isna() & (last["status"] == "complete"), "pruned")
        diverged = last["run"].isin(place.loc[place["status"] == "diverged", "run"])
        runs.append(last.assign(status=status.mask(diverged, "diverged")))
    return pd.concat(runs).sort_values("run").reindex(columns=rows.columns)


def _of_curves(place: pd.DataFrame, peers: pd.DataFrame, columns: Columns, notes: list[str]) -> pd.DataFrame:
    """By run, the accuracy at the last moment at which any run has one, and its own last other scores."""
    roles, scores = columns.roles, place.groupby("run")[list(NUMBERS)].last()
    for name, anytime in (("faa", "aaa"), ("val_faa", "val_aaa")):
        if not place[name].count() or "task" in roles:
            continue
        moments = sorted(set(peers.loc[peers[name].notna(), "after"]))
        curves = place.dropna(subset=name).pivot(index="run", columns="after", values=name)
        curves = curves.reindex(index=scores.index, columns=moments)
        scores[name], whole = curves[moments[-1]], curves.dropna(subset=moments[-1])
        said = f"Whole runs end where {roles['after']} is {level_text(moments[-1])}"
        wanted = anytime not in roles and columns.unit != OWN
        if wanted and moments[1:] and len(whole) and whole.notna().all(axis=None):
            scores[anytime] = whole.mean(axis=1)
            said += f", and AAA is the mean of the {len(moments)} scores up to there"
        notes += [f"{said}."] if name == "faa" else []
    return scores


def _of_tasks(place: pd.DataFrame, columns: Columns, notes: list[str]) -> pd.DataFrame:
    """By run, the mean over its tasks at the end, and its matrices if the order of the tasks shows."""
    roles, runs, place = columns.roles, place["run"].unique(), place.dropna(subset=["task", "after"])
    table = place.pivot(index=["run", "after"], columns="task", values=["faa", "val_faa"])
    sums, moments = list(_sums(table["faa"])), np.unique(place["after"])
    tasks = [task for task in place["task"].unique() if task not in sums]
    is_counted = not any(isinstance(task, str) for task in tasks)
    tasks = sorted(tasks) if is_counted else tasks
    listing = f"Tasks: {first_few(list(map(level_text, tasks)), _MOST_LISTED) or 'none'}."
    listing += f" Left out, as summing up others: {', '.join(sums)}." if sums else ""
    notes.append(listing)
    if len(tasks) <= bool(sums):
        raise CltuneError(f"the column {roles['task']!r} has too few tasks. {listing}")
    last_task = tasks[-1] if is_counted else len(tasks)
    if "after" in roles and len(moments) < len(tasks) and moments[-1] < last_task:
        raise CltuneError(f"{roles['after']!r} ends at {moments[-1]:g}, before the last task. {listing}")
    # One moment more is from before any training. Of still more, it is not known which end a task.
    moments = moments[-len(tasks) :] if len(moments) <= len(tasks) + 1 else moments[-1:]
    table = table.reindex(pd.MultiIndex.from_product([runs, moments]))
    # Avalanche counts the places in its stream. Of a score that is no accuracy, no matrix is kept.
    certain = roles["task"] == "eval_exp" or columns.unit == OWN
    scores = pd.DataFrame(index=runs)
    for name, split in (("faa", "test"), ("val_faa", "validation")):
        squares = table[name][tasks].to_numpy().reshape(len(runs), len(moments), len(tasks))
        scores[name] = squares[:, -1].mean(axis=1)
        whole = dict(compress(zip(runs, squares, strict=True), scores[name].notna()))
        if name == "faa" and not whole:
            raise CltuneError(f"no run ends with a score on every task. {listing} {_SWAPPED}")
        if not certain and any(looks_transposed(square.tolist()) for square in whole.values()):
            raise CltuneError(f"a run is better on tasks to come than on those it has learned. {_SWAPPED}")
        matrices = {run: _matrix(square, certain) for run, square in whole.items()}
        if not all(matrices.values()):
            matrices = {}
            notes += [_ONLY_FAA] if moments[1:].size else []
        scores[split] = pd.Series([matrices.get(run, []) for run in runs], runs, object)
    return scores


def _sums(table: pd.DataFrame) -> Iterator[str]:
    """The labels that are called a sum, or whose scores are the mean of the others' every time."""
    words = [task for task in table if isinstance(task, str) and not re.search(r"\d", task)]
    parts = table.drop(columns=[task for task in words if _SUM.fullmatch(task)])
    for task in words:
        others = parts.drop(columns=task, errors="ignore")
        gap = (others.mean(axis=1) - table[task]).abs().max()
        if task not in parts or (gap < _ROUNDING and others.shape[1] > 1 and table[task].nunique() > 1):
            yield task


def _matrix(square: np.ndarray, certain: bool) -> list[list[Any]]:
    """A run's accuracies in the order of training, or [] without evidence of that order.

    A task's number may only name it. Evidence is that it is first scored, or gains most, in its turn.
    """
    if (tasks := square.shape[1]) != len(square):
        return []
    known = ~np.isnan(square)
    turns = known.argmax(axis=0)
    gains_in_turn = known.all() and np.diff(square, axis=0).argmax(axis=1).tolist() == list(range(1, tasks))
    if sorted(turns) == list(range(tasks)):
        square = square[:, turns.argsort()]
    elif not (certain or gains_in_turn):
        return []
    matrix = [square[after, : after + 1] for after in range(tasks)]
    return [] if np.isnan(np.concatenate(matrix)).any() else [row.tolist() for row in matrix]
