"""The arms' colours and symbols, and the traces that figures are made of."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cltune.report.escaping import for_plotly
from cltune.report.figures.axes import axis, tick_labels, ticks
from cltune.report.figures.canvas import LEVELS, Figure, Spec, label
from cltune.results.arms import ArmRuns
from cltune.stats.intervals import Interval

# Okabe and Ito's palette without its yellow, which is faint on white, then three of Tol's muted colours.
COLOURS: tuple[str, ...] = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
COLOURS += ("#882255", "#999933", "#332288")
# One more than there are colours, so that a pair of the two does not repeat for 110 arms.
SYMBOLS = (
    "circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "hexagram", "cross",
    "triangle-left", "triangle-right", "hourglass",
)  # fmt: skip
GREY = "#6b6b6b"
DASHES = ("solid", "dot", "dash", "dashdot")


def colour(arm: ArmRuns) -> str:
    return COLOURS[arm.index % len(COLOURS)]


def marker(arm: ArmRuns, hollow: bool = False, size: float = 6) -> Spec:
    symbol = SYMBOLS[arm.index % len(SYMBOLS)] + ("-open" if hollow else "")
    return {"color": colour(arm), "symbol": symbol, "size": size}


def _scatter(name: str, x: Iterable[Any], y: Iterable[Any], mode: str) -> Spec:
    return {
        "type": "scatter",
        "x": list(x),
        "y": list(y),
        "mode": mode,
        "name": label(name),
        "showlegend": True,
    }


def bars(lengths: Sequence[float], colours: str | list[str]) -> Spec:
    rows = list(range(len(lengths)))
    return {"type": "bar", "orientation": "h", "x": lengths, "y": rows, "marker": {"color": colours}}


def colour_scale(title: str) -> Spec:
    bar = {"title": {"text": for_plotly(title), "side": "right"}, "thickness": 9, "outlinewidth": 0}
    return {"colorscale": "Viridis", "colorbar": bar}


def whiskers(lengths: Any, shade: str) -> Spec:
    return {"array": lengths, "color": shade, "thickness": 1, "width": 3}


def error_bars(intervals: Sequence[Interval], shade: str) -> Spec:
    above, below = ([abs(getattr(one, end) - one.value) for one in intervals] for end in ("high", "low"))
    return whiskers(above, shade) | {"arrayminus": below}


def series(
    arm: ArmRuns, x: Iterable[Any], y: Iterable[Any], mode: str = "lines+markers", **options: Any
) -> Spec:
    """A trace in the arm's colour. It has the arm's legend entry unless `showlegend` is False."""
    line = {"color": colour(arm), "width": 1.6} | options.pop("line", {})
    style = {"legendgroup": str(arm.index), "line": line, "marker": marker(arm)}
    hovering = {
        "hoverinfo": "text" if "hovertext" in options else "x+y+name",
        "hoverlabel": {"namelength": -1},
    }
    return _scatter(arm.name, x, y, mode) | style | hovering | options


def dodge(place: int, count: int) -> float:
    """How far to move one of several marks that share a row or column."""
    return 0.7 * ((place + 0.5) / count - 0.5)


def intervals_by_row(name: str, place: int, kinds: int, intervals: Sequence[Interval]) -> Spec:
    """One of several kinds of estimate, for `row_axis`."""
    rows = np.arange(len(intervals)) + dodge(place, kinds)
    shade, symbol = [("#222", "circle"), (COLOURS[0], "square"), (COLOURS[1], "diamond")][place]
    style = {"marker": {"color": shade, "symbol": symbol, "size": 7}, "hoverinfo": "x+name"}
    trace = _scatter(name, (one.value for one in intervals), rows, "markers")
    return trace | style | {"error_x": error_bars(intervals, shade)}


def band(arm: ArmRuns, x: Sequence[float], mean: np.ndarray, sd: np.ndarray) -> Spec:
    spread = np.nan_to_num(sd)
    edge = [*(mean + spread), *(mean - spread)[::-1]]
    style = {"fill": "toself", "fillcolor": colour(arm), "opacity": 0.13, "line": {"width": 0}}
    return series(arm, [*x, *x[::-1]], edge, "lines", showlegend=False, hoverinfo="skip", **style)


def legend_key(name: str, mode: str = "markers", **style: Any) -> Spec:
    """A legend entry for a kind of mark."""
    mark = {"marker": {"color": GREY} | style} if mode == "markers" else {"line": {"color": GREY} | style}
    return _scatter(name, [None], [None], mode) | mark


def heat_map(
    name: str,
    caption: str,
    table: pd.DataFrame,
    unit: str,
    marked: np.ndarray | None = None,
    chosen: Sequence[tuple[int, int]] = (),
    **style: Any,
) -> Figure:
    """Rows from the top.

    The axes take their titles from the table's, `marked` cells get a cross, and `chosen` ones a frame.
    """
    rows, columns = table.shape
    values = table.to_numpy(dtype=float)
    largest = np.nanmax(np.abs(values), initial=0)
    form = "z.1f" if largest >= 10 else "z.2f" if largest >= 0.1 else "z.3f" if largest >= 0.01 else "z.3g"
    crosses = np.where(np.zeros(table.shape) if marked is None else marked, " ×", "")
    numbers = np.array([["" if math.isnan(v) else format(v, form) for v in row] for row in values])
    text = np.char.add(numbers, crosses) if columns <= 7 and rows <= 12 else crosses
    trace = {"type": "heatmap", "z": values, "text": text, "texttemplate": "%{text}"}
    trace |= colour_scale(unit) | {"hoverinfo": "z", "hoverongaps": False}

    outline = {"type": "rect", "line": {"color": COLOURS[1], "width": 3}}
    shapes = [outline | {"x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5} for y, x in chosen]

    def side(index: pd.Index, **options: Any) -> Spec:
        shown, names = range(0, len(index), math.ceil(len(index) / 12)), tick_labels(list(index))
        return axis(str(index.name), showgrid=False, **ticks(shown, (names[n] for n in shown)), **options) | {
            LEVELS: dict(enumerate(index))
        }

    x, y = side(table.columns), side(table.index, autorange="reversed")
    return Figure(name, caption, [trace | style], x, y, min(max(90 + 28 * rows, 150), 260), shapes or None)


def on_one_scale(figures: Iterable[Figure]) -> list[Figure]:
    """Heat maps that are to be compared get the same colours for the same values."""
    figures = list(figures)
    maps = [trace for figure in figures for trace in figure.data if trace["type"] == "heatmap"]
    if len(maps) > 1 and np.isfinite(values := np.concatenate([trace["z"].ravel() for trace in maps])).any():
        for trace in maps:
            trace |= {"zmin": np.nanmin(values), "zmax": np.nanmax(values)}
    return figures


def in_time(arm: ArmRuns, x: Iterable[float], y: Iterable[float], **options: Any) -> Spec:
    """A line over `time_axis`, whose hover names the task."""
    x = np.array(list(x), dtype=float)
    tasks = np.ceil(x) - 1
    texts = [
        "" if math.isnan(at) else f"task {task:.0f}, {at - task:.0%} done"
        for at, task in zip(x, tasks, strict=True)
    ]
    return series(arm, x, y, "lines", hovertext=texts, hoverinfo="text+y+name", **options)
