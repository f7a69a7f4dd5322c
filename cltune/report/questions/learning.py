"""How accuracy and loss moved over the task sequence, at each arm's chosen setting."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from statistics import fmean

import numpy as np
import pandas as pd

from cltune import metrics
from cltune.report.figures.axes import axis, log_axis, score_axis, task_axis, time_axis
from cltune.report.figures.canvas import LEVELS, Figure, Spec, file_name, label
from cltune.report.figures.marks import band, dodge, heat_map, in_time, legend_key, marker, series
from cltune.report.wording import choice, sampled_text
from cltune.results.arms import ArmRuns
from cltune.results.records import RunRecord, TaskTrace
from cltune.results.samples import fractions, over_time, square
from cltune.results.scores import score_name

Records = dict[ArmRuns, list[RunRecord]]
AT_CHANCE = "Diverged runs count at chance."
DURING_TRAINING: dict[str, tuple[str, Callable[[list[float]], float], str]] = {
    "during-training": ("seen tasks", fmean, "The mean over the tasks seen so far."),
    "stability-gap": (
        "first task",
        itemgetter(0),
        "A dip after a switch that recovers is the stability gap.",
    ),
    "convergence-accuracy": ("current task", itemgetter(-1), "How fast each task is learned."),
}


def training_figures(records: Records) -> Iterator[Figure]:
    draws = (score_curves, learned_against_final) if _task_count(records) > 1 else ()
    for draw in (*draws, during_training, convergence):
        for figure in draw(records):
            yield replace(figure, caption=f"{figure.caption} {sampled_text(list(records))}")
    yield from accuracy_matrices(records)


def score_curves(records: Records) -> Iterator[Figure]:
    """FAA, AAA and WCA as they stood after each task."""
    tasks = _task_count(records)
    for name, key in (("accuracy", "faa"), ("aaa", "aaa"), ("wca", "wca")):
        data, title = [], "average accuracy" if key == "faa" else score_name(key)
        for arm, runs in records.items():
            values = pd.DataFrame([_so_far(getattr(metrics, key), run) for run in runs])
            x, mean = list(values.columns + 1), values.mean().to_numpy()
            data += [band(arm, x, mean, values.std().to_numpy()), series(arm, x, mean)]
        caption = f"Test {title} over the tasks seen so far, mean ± sd. {AT_CHANCE}"
        y = score_axis(key, f"test {title} (%)")
        yield Figure(f"{name}-by-task", caption, data, task_axis("tasks learned", tasks), y)


def learned_against_final(records: Records) -> Iterator[Figure]:
    tasks, data, levels = _task_count(records), [], dict[float, int]()
    for place, (arm, runs) in enumerate(records.items()):
        matrix = _mean_matrix(runs)
        x = np.arange(1, len(matrix) + 1) + dodge(place, len(records))
        ends = [(x, x), (matrix.diagonal(), matrix[-1])]
        across, up = (np.column_stack([*pair, np.full(len(x), np.nan)]).ravel() for pair in ends)
        named: Spec = {"hovertext": [f"task {n + 1}" for n in range(len(x))], "hoverinfo": "text+y+name"}
        learned: Spec = {
            "marker": marker(arm, hollow=True),
            "showlegend": False,
            "name": label(f"{arm.name}, when learned"),
        }
        levels |= {at: n + 1 for n, at in enumerate(x)}
        data += [
            series(arm, across, up, "lines", line={"width": 0.8}, showlegend=False, hoverinfo="skip"),
            series(arm, x, matrix.diagonal(), "markers", **learned, **named),
            series(arm, x, matrix[-1], "markers", **named),
        ]
    data.append(legend_key("when learned", symbol="circle-open"))
    caption = "Mean accuracy on each task when it had just been learned (hollow) and at the end (filled)."
    side = task_axis("task", tasks) | {"showgrid": False, LEVELS: levels}
    yield Figure("learned-and-final", f"{caption} {AT_CHANCE}", data, side, axis("test accuracy (%)"))


def accuracy_matrices(records: Records) -> Iterator[Figure]:
    for arm, runs in records.items():
        matrix = _mean_matrix(runs)
        numbers = range(1, len(matrix) + 1)
        table = pd.DataFrame(matrix, pd.Index(numbers, name="after task"), pd.Index(numbers, name="on task"))
        diverged = sum(run.status == "diverged" for run in runs)
        caption = f"{arm.name} ({choice(arm)}): the mean accuracy. {sampled_text([arm])}"
        caption += f" Of those, {diverged} diverged."
        yield heat_map(file_name("matrix", arm.name), caption, table, "test accuracy (%)", zmin=0, zmax=100)


def during_training(records: Records) -> Iterator[Figure]:
    """From the evaluations of `train.eval_every`."""
    for name, (what, pick, remark) in DURING_TRAINING.items():
        data = []
        for arm, runs in records.items():
            whole = [r for r in runs if r.status == "complete" and any(t.eval_step for t in r.traces)]
            stretches = (_evaluations(run, task, pick) for run in whole for task in range(len(run.traces)))
            if len(curve := over_time(stretches, "mean")):
                data.append(in_time(arm, curve.index, curve))
        if data:
            caption = f"Accuracy during training, over the runs that did not diverge. {remark}"
            y = axis(f"test accuracy, {what} (%)")
            yield Figure(name, caption, data, time_axis(_task_count(records)), y)


def convergence(records: Records) -> Iterator[Figure]:
    data, heights = [], []
    for arm, runs in records.items():
        traces = [(task, trace) for run in runs for task, trace in enumerate(run.traces)]
        curve = over_time(((task, fractions(t.step, t.steps), _task_loss(t)) for task, t in traces), "median")
        if len(curve):
            data.append(in_time(arm, *broken_at_tasks(curve), line={"width": 1.2}))
            heights += curve.tolist()
    if data:
        caption = "Convergence on each task: the median unweighted training loss of the runs still finite."
        y = log_axis("loss on the new task", heights)
        yield Figure("convergence", caption, data, time_axis(_task_count(records)), y)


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
    rows = dict(zip(fractions(trace.eval_step, trace.steps), trace.eval_test, strict=True))
    rows[1.0] = run.test[task]
    return task, list(rows), [pick(row) for row in rows.values()]


def _so_far(score: Callable[[np.ndarray], float], run: RunRecord) -> list[float]:
    matrix = square(run.test)
    return [score(matrix[:tasks, :tasks]) for tasks in range(1, len(matrix) + 1)]


def _mean_matrix(runs: list[RunRecord]) -> np.ndarray:
    tasks = len(runs[0].test)  # another trainer's may differ from run to run
    return np.mean([square(run.test) for run in runs if len(run.test) == tasks], axis=0)


def _task_count(records: Records) -> int:
    return max((len(run.test) for runs in records.values() for run in runs), default=0)
