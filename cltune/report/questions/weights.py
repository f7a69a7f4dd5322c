"""Loss weights over time: learned ones and per-task choices, against the fixed grid."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cltune.report.figures.axes import MOST_TICKS, log_axis, time_axis
from cltune.report.figures.canvas import Figure, Spec, file_name, label
from cltune.report.figures.marks import (
    COLOURS,
    DASHES,
    GREY,
    SYMBOLS,
    in_time,
    legend_key,
    marker,
    series,
)
from cltune.report.questions.learning import broken_at_tasks
from cltune.report.wording import choice, key_name, sampled_text, value_text
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.records import RunRecord
from cltune.results.samples import MOST_OTHER_RUNS, Samples, fractions, over_time
from cltune.results.table import is_weight, level

MOST_STARTS = 5
SURVIVORS = "Medians over the runs still finite."


def relative_weights(group: Group, samples: Samples) -> Iterator[Figure]:
    """For each term, its weight over that of the new task's term, which is what a grid over λ varies."""
    moving = [arm for arm in group.arms if arm.learns_weights or arm.info.protocol == "per-task"]
    for term in dict.fromkeys(term for arm in moving for term in _terms(arm)[1:]):
        data = [trace for arm in moving if term in _terms(arm)[1:] for trace in _relative(arm, term, samples)]
        heights = [y for trace in data for y in trace["y"]]
        if not any(y > 0 for y in heights):
            continue
        end = np.ceil(max(np.nanmax(trace["x"]) for trace in data))
        start = min(np.floor(min(np.nanmin(trace["x"]) for trace in data)), end - 1)
        reference = _terms(next(arm for arm in moving if term in _terms(arm)[1:]))[0]
        caption = (
            f"The weight of the {term} term relative to the {reference} term, at each arm's chosen "
            f"setting. {SURVIVORS} {sampled_text(moving)}"
        )
        if any(arm.info.protocol == "per-task" for arm in moving):
            caption += " Steps are the λ chosen anew at each task (the lower median); λ = 0 leaves a gap."
        grid = _fixed_grid(group, term)
        line = {"color": GREY, "width": 0.7, "dash": "dot"}
        shapes = [
            {"type": "line", "x0": start, "x1": end, "y0": y, "y1": y, "line": line, "layer": "below"}
            for y in grid
        ]
        if grid:
            data.append(legend_key("fixed grid", "lines", dash="dot", width=0.7))
        up = log_axis(f"weight of {term} / {reference}", [*heights, *grid]) | {"showgrid": not grid}
        across = time_axis(int(end) - 1, int(start))
        yield Figure(file_name("weights", term), caption, data, across, up, 250, shapes)


def absolute_weights(arm: ArmRuns, samples: Samples) -> Iterator[Figure]:
    """Each term's own weight, whose growth acts as a higher learning rate."""
    if not arm.learns_weights:
        return
    runs, data = samples.headline(arm), []
    for index, term in enumerate(_terms(arm)):
        curve = _weight_curve(runs, term)
        if len(curve):
            style: Spec = {"name": label(term), "legendgroup": term, "marker": _nth_marker(arm, index)}
            style["line"] = {"dash": DASHES[index % len(DASHES)]}
            data.append(in_time(arm, *broken_at_tasks(curve), **style))
    if data:
        heights = [y for trace in data for y in trace["y"]]
        axes = time_axis(len(runs[0].test)), log_axis("weight", heights)
        caption = (
            f"{arm.name} ({choice(arm)}): the learned weight of each term. {SURVIVORS} {sampled_text([arm])}"
        )
        yield Figure(file_name("term-weights", arm.name), caption, data, *axes)


def _terms(arm: ArmRuns) -> list[str]:
    """The new task's term first."""
    terms = [key.removeprefix("lambda.") for key in arm.info.settings if is_weight(key)]
    return sorted(terms, key=lambda term: term != "new")


def _relative(arm: ArmRuns, term: str, samples: Samples) -> Iterator[Spec]:
    key, reference = f"lambda.{term}", _terms(arm)[0]
    if not arm.learns_weights:
        yield from _schedule(arm, key, f"lambda.{reference}", samples.headline(arm))
        return
    if len(curve := _weight_curve(samples.headline(arm), term, reference)):
        yield in_time(arm, *broken_at_tasks(curve), line={"width": 2})


def weights_by_start(arm: ArmRuns, samples: Samples) -> Iterator[Figure]:
    """Whether a learned weight forgets the λ that it started from."""
    for term in _terms(arm)[1:] if arm.learns_weights and arm.info.gridded and arm.winner is not None else ():
        if (key := f"lambda.{term}") not in arm.keys:
            continue
        starts, reference, data = arm.along(key)[key], _terms(arm)[0], list[Spec]()
        spread = np.unique(np.linspace(0, len(starts) - 1, min(len(starts), MOST_STARTS)).round().astype(int))
        chosen = starts.index.get_loc(arm.winner)
        spread[np.abs(spread - chosen).argmin()] = chosen
        for index, trial in enumerate(starts.index[spread]):
            if len(
                curve := _weight_curve(samples.of(arm.search[arm.search["trial"] == trial]), term, reference)
            ):
                name, shade = (
                    f"from {value_text(starts[trial])}{', chosen' if trial == arm.winner else ''}",
                    COLOURS[index],
                )
                style: Spec = {
                    "name": name,
                    "legendgroup": name,
                    "marker": _nth_marker(arm, index) | {"color": shade},
                }
                data.append(in_time(arm, *broken_at_tasks(curve), line={"color": shade}, **style))
        if len(data) > 1:
            end = int(np.ceil(max(np.nanmax(trace["x"]) for trace in data)))
            up = log_axis(f"weight of {term} / {reference}", (y for trace in data for y in trace["y"]))
            caption = (
                f"{arm.name}: the relative weight of the {term} term, from {len(data)} of the "
                f"{len(starts)} initial values of {key_name(key, arm.labels)}, in at most "
                f"{MOST_OTHER_RUNS} tuning runs each. {SURVIVORS}"
            )
            yield Figure(file_name("starts", term, arm.name), caption, data, time_axis(end - 1), up)


def _nth_marker(arm: ArmRuns, index: int) -> Spec:
    return marker(arm) | {"symbol": SYMBOLS[index % len(SYMBOLS)]}


def _weight_curve(runs: list[RunRecord], term: str, over: str | None = None) -> pd.Series:
    stretches = []
    for run in runs:
        for task, trace in enumerate(run.traces):
            if term in trace.weights and (over is None or over in trace.weights):
                weights = np.array(trace.weights[term], dtype=float)
                divisor = np.array(trace.weights[over], dtype=float) if over else 1.0
                with np.errstate(all="ignore"):
                    stretches.append((task, fractions(trace.step, trace.steps), (weights / divisor).tolist()))
    return over_time(stretches, "median")


def _schedule(arm: ArmRuns, key: str, reference: str, runs: list[RunRecord]) -> Iterator[Spec]:
    """Only the tasks in which the term was active: before them the choice meant nothing."""
    ratios: dict[int, list[float]] = {}
    for run in runs:
        schedule = run.settings.get("schedule") or []
        for task, (chosen, trace) in enumerate(zip(schedule, run.traces, strict=False)):
            settings = run.settings | (chosen or {})
            active = task or key.removeprefix("lambda.") in trace.weights
            if active and settings.get(reference) and key in settings:
                ratios.setdefault(task, []).append(settings[key] / settings[reference])
    if ratios:
        tasks = sorted(ratios)
        heights = [float(np.quantile(ratios[task], 0.5, method="lower")) or np.nan for task in tasks]
        x = [task + edge for task in tasks for edge in (1, 2)]
        texts = [f"task {task + 1}" for task in tasks for _ in range(2)]
        yield series(
            arm,
            x,
            np.repeat(heights, 2),
            "lines",
            line={"width": 2},
            hovertext=texts,
            hoverinfo="text+y+name",
        )


def _fixed_grid(group: Group, term: str) -> list[float]:
    ratios = set()
    for arm in group.arms:
        values = arm.info.space.get(f"lambda.{term}")
        if isinstance(values, list) and not arm.learns_weights and term in _terms(arm)[1:]:
            divisor = arm.info.settings[f"lambda.{_terms(arm)[0]}"]
            ratios |= {
                v / divisor for v in map(level, values) if not isinstance(v, str) and v > 0 and divisor
            }
    return sorted(ratios) if len(ratios) <= 2 * MOST_TICKS else []
