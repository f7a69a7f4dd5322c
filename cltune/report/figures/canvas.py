"""A figure, in its two sizes, and the users' text that goes into it."""

import html
import math
import re
import textwrap
import unicodedata
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from cltune.report.escaping import for_plotly, for_terminal
from cltune.report.figures.overlaps import NOTE, uncovered

Spec = dict[str, Any]

# In CSS pixels: 3.5 inches for one column and 7 for two, and 8 points.
COLUMN_WIDTH, COLUMN_FONT = 336, 10.7
# An axis may hold, under this key, what its positions stand for. plotly never sees it.
LEVELS = "_levels"
_PATTERNS = ("", "/", ".", "x", "\\", "+", "-", "|")
_FONTS = "Helvetica, Arial, Liberation Sans, sans-serif"
_ABOVE_THE_PLOT = {"x": 0, "xref": "container", "y": 1, "yref": "container", "yanchor": "top"}


@dataclass(frozen=True)
class Figure:
    """name: a safe file name. caption: plain text. height: of the plot in a column, without its legend.

    gist: a caption of one line, for a figure that may lead a section of the page.
    """

    name: str
    caption: str
    data: list[Spec]
    x: Spec
    y: Spec
    height: int = 230
    shapes: list[Spec] | None = None
    gist: str = ""

    def traceable(self) -> "Figure":
        """The figure with no curve hidden beneath another."""
        data = uncovered(self.data, (self.x.get("type") == "log", self.y.get("type") == "log"))
        return replace(self, data=data, caption=f"{self.caption} {NOTE}") if data else self

    def for_screen(self) -> Spec:
        return self._sized(13, 1.45, 64)

    def for_paper(self, columns: int = 1) -> Spec:
        """Arms can be told apart without colour: by their symbols, and bars by their hatching."""
        spec = self._sized(COLUMN_FONT, 1 if columns == 1 else 1.15, 56 * columns)
        spec["layout"]["width"] = COLUMN_WIDTH * columns
        for place, trace in enumerate(spec["data"]):
            if trace.get("mode") == "lines" and trace["showlegend"] and "symbol" in trace.get("marker", ()):
                trace |= {
                    "mode": "lines+markers",
                    "marker": trace["marker"] | {"maxdisplayed": 5, "size": 3 + trace["line"]["width"] * 1.4},
                }
            if trace["type"] == "bar" and trace.get("showlegend"):
                trace["marker"]["pattern"] = {"shape": _PATTERNS[place % len(_PATTERNS)], "size": 4}
        return spec

    def table(self) -> pd.DataFrame:
        """What is drawn, unrounded: a row for each point, bar or cell, with real values and not positions."""
        across, up = (side.get(LEVELS, {}) for side in (self.x, self.y))
        rows = []
        for trace in self.data:
            name = _as_text(trace.get("name", "")) + (" (edge of ± sd)" if "fill" in trace else "")
            if trace["type"] == "heatmap":
                points = [
                    (x, y, value, None, None)
                    for (y, x), value in np.ndenumerate(trace["z"])
                    if not math.isnan(value)
                ]
            elif trace.get("mode") != "text":
                whiskers = trace.get("error_y") or trace.get("error_x") or {}
                errors = whiskers.get("array", ()), whiskers.get("arrayminus", ())
                colours = trace["marker"]["color"] if "colorbar" in trace.get("marker", ()) else ()
                points = list(zip_longest(trace["x"], trace["y"], colours, *errors))
            else:
                continue
            rows += [
                (name, _level(across, x), _level(up, y), *more)
                for x, y, *more in points
                if not pd.isna(x) and not pd.isna(y)
            ]
        x, y = (_as_text(side["title"]["text"]) or "row" for side in (self.x, self.y))
        table = pd.DataFrame(rows, columns=["series", "x", "y", "value", "whisker", "lower whisker"]).dropna(
            axis=1, how="all"
        )
        return table.rename(columns={"x": x, "y": y})

    def _sized(self, font: float, scale: float, characters: int) -> Spec:
        names = [trace["name"] for trace in self.data if trace.get("showlegend")]
        per_row = max(characters // (max(map(len, names), default=0) + 10), 1)
        legend_rows = math.ceil(len(names) / per_row)
        layout = {
            "font": {"family": _FONTS, "size": font, "color": "#222"},
            "height": round(self.height * scale + legend_rows * (font + 9)),
            "margin": {"l": 10, "r": 12, "t": 10, "b": 10},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
            "showlegend": bool(names),
            "legend": _ABOVE_THE_PLOT | {"orientation": "h", "traceorder": "normal", "tracegroupgap": 0},
            "hovermode": "closest",
            "meta": {
                "plot": round(self.height * scale)
            },  # the page adds the legend's height for its own width
        }
        return _plain(
            {"data": self.data, "layout": layout | {"xaxis": self.x, "yaxis": self.y, "shapes": self.shapes}}
        )


def label(text: str, longest: int = 40) -> str:
    return for_plotly(text if len(text) <= longest else text[: longest - 9] + "…" + text[-8:])


def hover(text: str, width: int = 50) -> str:
    return "<br>".join(map(for_plotly, textwrap.wrap(for_terminal(text), width)))


def file_name(*parts: str) -> str:
    """The words of the parts, in ASCII. `chapters` numbers the names that would be equal."""

    def safe(part: str) -> str:
        spelt = "".join(
            f" {unicodedata.name(char).split()[-1].replace('LAMDA', 'LAMBDA')} "
            if "α" <= char <= "ω"
            else char
            for char in unicodedata.normalize("NFKD", part.lower()[:40]).replace("+", "p")
        )
        return "-".join(re.findall("[a-z0-9_]+", spelt.lower()))[:40] or "unnamed"

    return "-".join(map(safe, parts))


def _as_text(drawn: str) -> str:
    return html.unescape(re.sub("</su[bp]>", "", drawn).replace("<sub>", "_").replace("<sup>", "^"))


def _level(levels: dict[float, Any], place: Any) -> Any:
    """What a position stands for. Marks that would overlap are drawn a little beside their level."""
    if not levels or place in levels or isinstance(place, str):
        return levels.get(place, place)
    return levels.get(round(place), place) if list(levels) == list(range(len(levels))) else place


def _plain(value: Any) -> Any:
    """As strict JSON, in which plotly reads null as a gap."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None and key != LEVELS}
    if isinstance(value, np.ndarray | np.generic | pd.Series):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value
