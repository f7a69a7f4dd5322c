"""What all figures share: the arms' colours, axes for settings, marks, and the two sizes."""

import hashlib
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cltune.analysis.arms import COSTS, Arm
from cltune.analysis.escaping import for_plotly, for_terminal
from cltune.analysis.wording import Level, in_order, is_weight, key_name, score_name, split_name, value_text

Spec = dict[str, Any]

# Okabe and Ito's palette without its yellow, which is faint on white, then three of Tol's muted colours.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
)
# One more than there are colours, so that a pair of the two does not repeat for 110 arms.
SYMBOLS = (
    "circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "hexagram", "cross",
    "triangle-left", "triangle-right", "hourglass",
)  # fmt: skip
GREY = "#6b6b6b"
DASHES = ("solid", "dot", "dash", "dashdot")
# In CSS pixels: 3.5 inches, and 8 points.
COLUMN_WIDTH, COLUMN_FONT = 336, 10.7
MOST_TICKS = 9


@dataclass(frozen=True)
class Figure:
    """name: a safe file name. caption: plain text. height: of the plot in a column, without its legend."""

    name: str
    caption: str
    data: list[Spec]
    layout: Spec = field(default_factory=dict)
    height: int = 230

    def for_screen(self) -> Spec:
        return self._sized(13, 1.45, 64)

    def for_paper(self) -> Spec:
        spec = self._sized(COLUMN_FONT, 1, 56)
        spec["layout"]["width"] = COLUMN_WIDTH
        return spec

    def _sized(self, font: float, scale: float, characters: int) -> Spec:
        names = [trace["name"] for trace in self.data if trace.get("showlegend")]
        per_row = max(characters // (max(map(len, names), default=0) + 10), 1)
        legend_rows = math.ceil(len(names) / per_row)
        layout = {
            "font": {
                "family": "Helvetica, Arial, Liberation Sans, sans-serif",
                "size": font,
                "color": "#222",
            },
            "height": round(self.height * scale + legend_rows * (font + 9)),
            "margin": {"l": 10, "r": 12, "t": 10, "b": 10},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
            "showlegend": bool(names),
            "legend": {
                "orientation": "h",
                "x": 0,
                "xref": "container",
                "y": 1,
                "yref": "container",
                "yanchor": "top",
                "traceorder": "normal",
                "tracegroupgap": 0,
            },
            "hovermode": "closest",
        }
        return _plain({"data": self.data, "layout": layout | self.layout})


class SettingAxis:
    """Positions for a key's values: logarithmic for weights and wide ranges, with a slot for zero."""

    def __init__(self, key: str, values: Iterable[Level], title: str = "") -> None:
        self.title = title or key_name(key)
        self.levels = in_order(values)
        numbers = [value for value in self.levels if not isinstance(value, str)]
        positive = [value for value in numbers if value > 0]
        self.ordered = len(numbers) == len(self.levels)
        wide = bool(positive) and (is_weight(key) or positive[-1] >= 10 * positive[0])
        self.logarithmic = self.ordered and wide and min(numbers) >= 0
        if self.logarithmic:
            gap = max(math.log10(positive[-1] / positive[0]) / 4, 0.3)
            places = [math.log10(value) if value else math.log10(positive[0]) - gap for value in numbers]
        else:
            places = numbers if self.ordered else list(map(float, range(len(self.levels))))
        self._place = dict(zip(self.levels, places, strict=True))

    def at(self, values: Iterable[Level]) -> list[float]:
        return [self._place[value] for value in values]

    @property
    def span(self) -> list[float]:
        return self.at([self.levels[0], self.levels[-1]])

    def spec(self) -> Spec:
        if len(self.levels) <= MOST_TICKS or not self.ordered:
            return axis(self.title, **ticks(self.at(self.levels), tick_labels(self.levels)))
        if not self.logarithmic:
            return axis(self.title)
        zero = self.levels[:1] if self.levels[0] == 0 else []
        low, high = self.at([self.levels[len(zero)], self.levels[-1]])
        marks = round_numbers(10**low, 10**high)
        return axis(
            self.title,
            **ticks([*self.at(zero), *np.log10(marks)], [*map(value_text, zero), *map(_short, marks)]),
        )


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
    return marks if len(marks) > 1 else [low, high]


def axis(title: str, **options: Any) -> Spec:
    return {
        "title": {"text": for_plotly(title), "standoff": 6},
        "automargin": True,
        "showline": True,
        "linecolor": "#444",
        "ticks": "outside",
        "ticklen": 3,
        "gridcolor": "#ececec",
        "zeroline": False,
    } | options


def log_axis(title: str, values: Iterable[float]) -> Spec:
    positive = [value for value in values if 0 < value < math.inf] or [1.0]
    low, high = min(positive) / 1.3, max(positive) * 1.3
    marks = round_numbers(low, high)
    return axis(title, type="log", range=np.log10([low, high]), **ticks(marks, map(_short, marks)))


def task_axis(title: str, tasks: int) -> Spec:
    return axis(title, tick0=1, dtick=math.ceil(tasks / 10))


def time_axis(tasks: int, first: int = 1) -> Spec:
    """Task n runs from n to n + 1, with its number in the middle and a line at each switch."""
    shown = range(first, tasks + 1, math.ceil(tasks / 10))
    switches = {"tickvals": list(range(first, tasks + 2)), "showgrid": True, "gridcolor": "#ddd"}
    numbers = ticks((task + 0.5 for task in shown), map(str, shown))
    return axis(
        "task being learned", range=[first, tasks + 1], showgrid=False, ticks="", minor=switches, **numbers
    )


def ticks(places: Iterable[float], labels: Iterable[str]) -> Spec:
    return {"tickvals": list(places), "ticktext": [label(text, 22) for text in labels]}


def score_title(score: str) -> str:
    return score_name(score) if score in COSTS else f"{split_name(score)} (%)"


def label(text: str, longest: int = 40) -> str:
    return for_plotly(text if len(text) <= longest else text[: longest - 9] + "…" + text[-8:])


def hover(text: str) -> str:
    return "<br>".join(map(for_plotly, textwrap.wrap(for_terminal(text), 50)))


def file_name(*parts: str) -> str:
    """A part that is not safe as it stands gets a digest, which keeps names apart even without case."""

    def safe(part: str) -> str:
        if re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", part) and len(part) <= 40:
            return part.replace(".", "-")
        words = re.findall("[a-z0-9]+", part.lower()[:30])
        return "-".join([*words, hashlib.sha256(part.encode(errors="replace")).hexdigest()[:6]])

    return "-".join(map(safe, parts))


def colour(arm: Arm) -> str:
    return COLOURS[arm.index % len(COLOURS)]


def marker(arm: Arm, hollow: bool = False, size: float = 6) -> Spec:
    return {
        "color": colour(arm),
        "symbol": SYMBOLS[arm.index % len(SYMBOLS)] + "-open" * hollow,
        "size": size,
    }


def series(arm: Arm, x: Iterable[Any], y: Iterable[Any], mode: str = "lines+markers", **options: Any) -> Spec:
    """A trace in the arm's colour. It has the arm's legend entry unless `showlegend` is False."""
    line = {"color": colour(arm), "width": 1.6} | options.pop("line", {})
    return {
        "type": "scatter",
        "x": list(x),
        "y": list(y),
        "mode": mode,
        "name": label(arm.name),
        "legendgroup": str(arm.index),
        "showlegend": True,
        "line": line,
        "marker": marker(arm),
        "hoverinfo": "text" if "hovertext" in options else "x+y+name",
    } | options


def twin_dash(arm: Arm) -> str:
    """For losses and weights, in which an arm with EMA would hide its twin without."""
    return "3px,1.5px" if arm.info.settings.get("train.ema") else "solid"


def band(arm: Arm, x: Sequence[float], mean: np.ndarray, sd: np.ndarray) -> Spec:
    spread = np.nan_to_num(sd)
    edge = [*(mean + spread), *(mean - spread)[::-1]]
    style = {"fill": "toself", "fillcolor": colour(arm), "opacity": 0.13, "line": {"width": 0}}
    return series(arm, [*x, *x[::-1]], edge, "lines", showlegend=False, hoverinfo="skip", **style)


def legend_key(name: str, mode: str = "markers", **style: Any) -> Spec:
    """A legend entry for a kind of mark."""
    return {
        "type": "scatter",
        "x": [None],
        "y": [None],
        "mode": mode,
        "name": label(name),
        "showlegend": True,
        "marker": {"color": GREY} | style if mode == "markers" else {},
        "line": {"color": GREY, "width": 1.6} | style if mode == "lines" else {},
    }


def heat_map(
    name: str, caption: str, table: pd.DataFrame, unit: str, marked: np.ndarray | None = None, **style: Any
) -> Figure:
    """Rows from the top. The axes take their titles from the table's, and `marked` cells get a cross."""
    rows, columns = table.shape
    values = table.to_numpy(dtype=float)
    largest = np.nanmax(np.abs(values), initial=0)
    form = "z.1f" if largest >= 10 else "z.2f" if largest >= 0.1 else "z.3f"
    crosses = np.where(np.zeros(table.shape) if marked is None else marked, " ×", "")
    numbers = np.array([["" if math.isnan(v) else format(v, form) for v in row] for row in values])
    trace = {
        "type": "heatmap",
        "z": values,
        "text": np.char.add(numbers, crosses) if columns <= 7 and rows <= 12 else crosses,
        "texttemplate": "%{text}",
        "colorscale": "Viridis",
        "colorbar": {"title": {"text": for_plotly(unit), "side": "right"}, "thickness": 9, "outlinewidth": 0},
        "hoverinfo": "z",
        "hoverongaps": False,
    }

    def side(index: pd.Index, **options: Any) -> Spec:
        shown = range(0, len(index), math.ceil(len(index) / 12))
        return axis(
            str(index.name), showgrid=False, **ticks(shown, (str(index[n]) for n in shown)), **options
        )

    layout = {"xaxis": side(table.columns), "yaxis": side(table.index, autorange="reversed")}
    return Figure(name, caption, [trace | style], layout, min(max(90 + 28 * rows, 150), 260))


def _short(mark: float) -> str:
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if unit <= mark < 1000 * unit:
            return f"{mark / unit:.3g}{suffix}"
    return f"{mark:.3g}"


def _plain(value: Any) -> Any:
    """As strict JSON, in which plotly reads null as a gap."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, np.ndarray | np.generic | pd.Series):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value
