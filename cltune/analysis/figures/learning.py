"""How accuracy and loss moved over the task sequence, at each arm's chosen setting."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from cltune import metrics
from cltune.analysis.arms import Arm
from cltune.analysis.figures.axes import axis, log_axis, score_axis, task_axis, time_axis
from cltune.analysis.figures.canvas import Figure, file_name
from cltune.analysis.figures.marks import band, heat_map, legend_key, marker, series, twin_dash
from cltune.analysis.samples import fractions, over_time, square
from cltune.analysis.wording import counted
from cltune.records import RunRecord, TaskTrace

Records = dict[Arm, list[RunRecord]]
AT_CHANCE = "Diverged runs count at chance."


def score_curves(records: Records) -> Iterator[Figure]:
    """FAA, AAA and WCA as they stood after each task."""
    tasks = _task_count(records)
    if tasks < 2:
        return
    for name, title, key, score in (
        ("accuracy", "average accuracy", "faa", metrics.faa),
        ("aaa", "AAA", "aaa", metrics.aaa),
        ("wca", "WCA", "wca", metrics.wca),
    ):
        data = []
        for arm, runs in records.items():
            values = pd.DataFrame([_so_far(score, run) for run in runs])
            x, mean = list(values.columns + 1), values.mean().to_numpy()
            data += [band(arm, x, mean, values.std().to_numpy()), series(arm, x, mean)]
        layout = {
            "xaxis": task_axis("tasks learned", tasks),
            "yaxis": score_axis(key, f"test {title} (%)"),
        }
        yield Figure(
            f"{name}-by-task",
            f"Test {title} over the tasks seen so far, mean ± sd. {AT_CHANCE}",
            data,
            layout,
        )


def learned_against_final(records: Records) -> Iterator[Figure]:
    tasks = _task_count(records)
    if tasks < 2:
        return
    data = []
    for place, (arm, runs) in enumerate(records.items()):
        matrix = _mean_matrix(runs)
        x = np.arange(1, len(matrix) + 1) + 0.7 * ((place + 0.5) / len(records) - 0.5)
        gaps = np.full(len(x), np.nan)
        stems = (
            np.column_stack([x, x, gaps]).ravel(),
            np.column_stack([matrix.diagonal(), matrix[-1], gaps]).ravel(),
        )
        data += [
            series(arm, *stems, "lines", line={"width": 0.8}, showlegend=False, hoverinfo="skip"),
            series(arm, x, matrix.diagonal(), "markers", marker=marker(arm, hollow=True), showlegend=False),
            series(arm, x, matrix[-1], "markers"),
        ]
    data.append(legend_key("when learned", symbol="circle-open"))
    layout = {"xaxis": task_axis("task", tasks) | {"showgrid": False}, "yaxis": axis("test accuracy (%)")}
    caption = (
        "Mean accuracy on each task when it had just been learned (hollow) and at the end (filled). "
        f"{AT_CHANCE}"
    )
    yield Figure("learned-and-final", caption, data, layout)


def accuracy_matrices(records: Records) -> Iterator[Figure]:
    for arm, runs in records.items():
        matrix = _mean_matrix(runs)
        numbers = range(1, len(matrix) + 1)
        table = pd.DataFrame(matrix, pd.Index(numbers, name="after task"), pd.Index(numbers, name="on task"))
        diverged = sum(run.status == "diverged" for run in runs)
        caption = (
            f"{arm.name} ({arm.choice}): mean accuracy of {counted(len(runs), 'run')}, {diverged} diverged."
        )
        yield heat_map(file_name("matrix", arm.name), caption, table, "test accuracy (%)", zmin=0, zmax=100)


def during_training(records: Records) -> Iterator[Figure]:
    """From the evaluations of `train.eval_every`."""
    views: tuple[tuple[str, str, str, Callable[[list[float]], float]], ...] = (
        (
            "during-training",
            "seen tasks",
            "The mean over the tasks seen so far.",
            lambda row: sum(row) / len(row),
        ),
        (
            "stability-gap",
            "first task",
            "A dip after a switch that then recovers is the stability gap.",
            lambda row: row[0],
        ),
        ("convergence-accuracy", "current task", "How fast each task is learned.", lambda row: row[-1]),
    )
    evaluated = {
        arm: runs for arm, runs in records.items() if any(t.eval_step for r in runs for t in r.traces)
    }
    for name, what, remark, pick in views:
        curves = {
            arm: over_time(
                (
                    _evaluations(run, task, pick)
                    for run in runs
                    if run.status == "complete"
                    for task in range(len(run.traces))
                ),
                "mean",
            )
            for arm, runs in evaluated.items()
        }
        data = [series(arm, curve.index, curve, "lines") for arm, curve in curves.items() if len(curve)]
        if data:
            layout = {
                "xaxis": time_axis(_task_count(records)),
                "yaxis": axis(f"test accuracy, {what} (%)"),
            }
            yield Figure(
                name, f"Accuracy during training, over the runs that did not diverge. {remark}", data, layout
            )


def convergence(records: Records) -> Iterator[Figure]:
    data, heights = [], []
    for arm, runs in records.items():
        stretches = (
            (task, fractions(trace.step, trace.steps), _task_loss(trace))
            for run in runs
            for task, trace in enumerate(run.traces)
        )
        curve = over_time(stretches, "median")
        if len(curve):
            data.append(
                series(arm, *broken_at_tasks(curve), "lines", line={"width": 1.2, "dash": twin_dash(arm)})
            )
            heights += curve.tolist()
    if data:
        layout = {
            "xaxis": time_axis(_task_count(records)),
            "yaxis": log_axis("loss on the new task", heights),
        }
        caption = (
            "Convergence on each task: the unweighted training loss, as the median of the runs still finite."
        )
        yield Figure("convergence", caption, data, layout)


def broken_at_tasks(curve: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Its x and y, with a gap at each switch."""
    x = curve.index.to_numpy(dtype=float)
    switches = np.flatnonzero(np.diff(np.ceil(x))) + 1
    # A line needs two points, so tasks of one stretch stay joined.
    if len(switches) == len(x) - 1:
        return x, curve.to_numpy()
    return np.insert(x, switches, np.nan), np.insert(curve.to_numpy(), switches, np.nan)


def _task_loss(trace: TaskTrace) -> list[float | None]:
    return trace.losses.get("new") or next(iter(trace.losses.values()), [])


def _evaluations(
    run: RunRecord, task: int, pick: Callable[[list[float]], float]
) -> tuple[int, list[float], list[float]]:
    """Those within the task, then the one at its end."""
    trace = run.traces[task]
    rows = dict(zip(fractions(trace.eval_step, trace.steps), trace.eval_test, strict=True)) | {
        1.0: run.test[task]
    }
    return task, list(rows), [pick(row) for row in rows.values()]


def _so_far(score: Callable[[np.ndarray], float], run: RunRecord) -> list[float]:
    matrix = square(run.test)
    return [score(matrix[:tasks, :tasks]) for tasks in range(1, len(matrix) + 1)]


def _mean_matrix(runs: list[RunRecord]) -> np.ndarray:
    return np.mean([square(run.test) for run in runs], axis=0)


def _task_count(records: Records) -> int:
    return max((len(run.test) for runs in records.values() for run in runs), default=0)
