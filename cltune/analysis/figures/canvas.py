"""A figure, in its two sizes, and the users' text that goes into it."""

import hashlib
import math
import re
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cltune.analysis.escaping import for_plotly, for_terminal

Spec = dict[str, Any]

# In CSS pixels: 3.5 inches, and 8 points.
COLUMN_WIDTH, COLUMN_FONT = 336, 10.7
_FONTS = "Helvetica, Arial, Liberation Sans, sans-serif"
_ABOVE_THE_PLOT = {"x": 0, "xref": "container", "y": 1, "yref": "container", "yanchor": "top"}


@dataclass(frozen=True)
class Figure:
    """name: a safe file name. caption: plain text. height: of the plot in a column, without its legend."""

    name: str
    caption: str
    data: list[Spec]
    x: Spec
    y: Spec
    height: int = 230
    shapes: list[Spec] | None = None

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
            "font": {"family": _FONTS, "size": font, "color": "#222"},
            "height": round(self.height * scale + legend_rows * (font + 9)),
            "margin": {"l": 10, "r": 12, "t": 10, "b": 10},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
            "showlegend": bool(names),
            "legend": _ABOVE_THE_PLOT | {"orientation": "h", "traceorder": "normal", "tracegroupgap": 0},
            "hovermode": "closest",
        }
        return _plain(
            {"data": self.data, "layout": layout | {"xaxis": self.x, "yaxis": self.y, "shapes": self.shapes}}
        )


def label(text: str, longest: int = 40) -> str:
    return for_plotly(text if len(text) <= longest else text[: longest - 9] + "…" + text[-8:])


def hover(text: str, width: int = 50) -> str:
    return "<br>".join(map(for_plotly, textwrap.wrap(for_terminal(text), width)))


def file_name(*parts: str) -> str:
    """A part that is not safe as it stands gets a digest, which keeps names apart even without case."""

    def safe(part: str) -> str:
        if re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", part) and len(part) <= 40:
            return part.replace(".", "-")
        words = re.findall("[a-z0-9]+", part.lower()[:30])
        return "-".join([*words, hashlib.sha256(part.encode(errors="replace")).hexdigest()[:6]])

    return "-".join(map(safe, parts))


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
