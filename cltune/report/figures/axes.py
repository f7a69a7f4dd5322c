"""Axes for settings, scores and tasks."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cltune.report.escaping import for_plotly
from cltune.report.figures.canvas import LEVELS, Spec, label
from cltune.report.wording import Labels, key_name, unit, value_text
from cltune.results.arms import ArmRuns
from cltune.results.scores import COSTS, score_of, split_name
from cltune.results.table import Level, in_order, is_weight

MOST_TICKS = 9


class SettingAxis:
    """Positions for a key's values: logarithmic for weights and wide ranges, with a slot for zero.

    arms: those that search it. If they all gave it a range, that says which scale it has.
    """

    def __init__(
        self, key: str, values: Iterable[Level], labels: Labels, arms: Iterable[ArmRuns] = ()
    ) -> None:
        self.title = key_name(key, labels)
        self.levels = in_order(values)
        numbers = [value for value in self.levels if not isinstance(value, str)]
        positive = [value for value in numbers if value > 0]
        self.ordered = len(numbers) == len(self.levels)
        wide = bool(positive) and (is_weight(key) or positive[-1] >= 10 * positive[0])
        spaces = [arm.info.space[key] for arm in arms]
        ranged = bool(spaces and numbers) and all(isinstance(space, dict) for space in spaces)
        wide = any(space.get("log") for space in spaces) if ranged else wide
        self._scaled = self.ordered or ranged
        self.logarithmic = self._scaled and wide and min(numbers) >= 0
        if self.logarithmic:
            gap = max(math.log10(positive[-1] / positive[0]) / 4, 0.3)
            places = [math.log10(value) if value else math.log10(positive[0]) - gap for value in numbers]
        else:
            places = numbers if self._scaled else list(map(float, range(len(self.levels))))
        # Trials that lack a conditional key have a slot before its range.
        slots = range(len(self.levels) - len(places), 0, -1)
        places = [*(places[0] - slot * ((places[-1] - places[0]) / 4 or 1) for slot in slots), *places]
        self._place = dict(zip(self.levels, places, strict=True))

    def at(self, values: Iterable[Level]) -> list[float]:
        return [self._place[value] for value in values]

    @property
    def span(self) -> list[float]:
        return self.at([self.levels[0], self.levels[-1]])

    def spec(self) -> Spec:
        return self._ticked() | {LEVELS: {place: level for level, place in self._place.items()}}

    def _ticked(self) -> Spec:
        if len(self.levels) <= MOST_TICKS or not self._scaled:
            return axis(self.title, **ticks(self.at(self.levels), tick_labels(self.levels)))
        if self.ordered and not self.logarithmic:
            return axis(self.title)
        slots = [own for own in self.levels if isinstance(own, str) or (self.logarithmic and own == 0)]
        low, high = self.at([self.levels[len(slots)], self.levels[-1]])
        if self.logarithmic:
            places = np.log10(marks := round_numbers(10**low, 10**high))
        else:
            places = np.array(marks := [float(f"{mark:.3g}") for mark in np.linspace(low, high, 4)])
        labels = [*map(value_text, slots), *map(_short, marks)]
        return axis(self.title, **ticks([*self.at(slots), *places], labels))


def tick_labels(levels: Sequence[Level]) -> list[str]:
    """1/64 is shorter than 0.015625, on a grid of powers of two."""
    small = [value for value in levels if not isinstance(value, str) and 0 < value < 1]
    halves = all(math.log2(value).is_integer() for value in small)
    return [
        f"1/{1 / float(value):.0f}" if halves and value in small else value_text(value) for value in levels
    ]


def round_numbers(low: float, high: float) -> list[float]:
    """Ticks for a logarithmic axis: the sparsest kind that gives at least four."""
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    if last - first > 8:
        stride = math.ceil((last - first) / 7)
        return [10.0**power for power in range(first + 1, last) if power % stride == 0]
    powers = range(first, last + 1)
    for steps in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7), (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9)):
        marks = [step * 10.0**power for power in powers for step in steps]
        marks = [mark for mark in marks if 0.99 * low <= mark <= 1.01 * high]
        if len(marks) >= 4:
            break
    return marks[:: math.ceil(len(marks) / 6)] if len(marks) > 1 else [low, high]


def axis(title: str, **options: Any) -> Spec:
    frame = {"showline": True, "linecolor": "#444", "gridcolor": "#ececec", "zeroline": False}
    text = {"title": {"text": for_plotly(title), "standoff": 9}, "automargin": True}
    return frame | text | {"ticks": "outside", "ticklen": 3} | options


def log_axis(title: str, values: Iterable[float]) -> Spec:
    positive = [value for value in values if 0 < value < math.inf] or [1.0]
    low, high = min(positive) / 1.3, max(positive) * 1.3
    marks = round_numbers(low, high)
    return axis(title, type="log", range=np.log10([low, high]), **ticks(marks, map(_short, marks)))


def task_axis(title: str, tasks: int) -> Spec:
    shown = range(1, tasks + 1, math.ceil(tasks / 10))
    return axis(title, **ticks(shown, map(str, shown)))


def time_axis(tasks: int, first: int = 1) -> Spec:
    """Task n runs from n to n + 1, with its number in the middle and a line at each switch."""
    shown = range(first, tasks + 1, math.ceil(tasks / 10))
    switches = {"tickvals": list(range(first, tasks + 2)), "showgrid": True, "gridcolor": "#ddd"}
    numbers = ticks((task + 0.5 for task in shown), map(str, shown))
    return axis(
        "task being learned", range=[first, tasks + 1], showgrid=False, ticks="", minor=switches, **numbers
    )


def row_axis(names: Sequence[str]) -> Spec:
    return axis("", autorange="reversed", showgrid=False, **ticks(range(len(names)), names)) | {
        LEVELS: dict(enumerate(names))
    }


def ticks(places: Iterable[float], labels: Iterable[str]) -> Spec:
    return {"tickvals": list(places), "ticktext": [label(text, 26) for text in labels]}


def score_title(score: str) -> str:
    return split_name(score) if score in COSTS else split_name(score) + unit(score, " (%)")


def _short(mark: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= mark < 1000 * size:
            return f"{mark / size:.3g}{suffix}"
    return f"{mark:.3g}"


def score_axis(score: str, title: str = "") -> Spec:
    """A band around a mix of good and diverged runs can leave the range of an accuracy."""
    limits = (
        {"autorangeoptions": {"clipmin": 0, "clipmax": 101}} if score_of(score).kind == "accuracy" else {}
    )
    return axis(title or score_title(score), **limits)
