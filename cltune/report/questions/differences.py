"""Each comparison's interval against the margin."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.figures.axes import axis, row_axis
from cltune.report.figures.canvas import Figure, Spec, hover, label
from cltune.report.figures.marks import COLOURS, GREY, whiskers
from cltune.report.questions.verdicts import caveats, claim
from cltune.report.wording import points, unit
from cltune.results.scores import score_name
from cltune.stats.intervals import Interval

MOST_ROWS = 30


@dataclass(frozen=True)
class Row:
    """A comparison to draw. claim: its outcome in words. caveat: what must not be left off."""

    label: str
    claim: str
    difference: Interval
    decided: bool
    caveat: str


def row_of(found: Comparison, analysis: StudyAnalysis) -> Row:
    caveat = "; ".join(caveats(found, analysis))
    return Row(found.label, claim(found), found.difference, found.decided, caveat)


def interval_plot(rows: Sequence[Row], margin: float, score: str) -> Iterator[Figure]:
    shown = [row for row in rows if math.isfinite(row.difference.value)][:MOST_ROWS]
    if not shown:
        return
    reach = whiskers([row.difference.high - row.difference.value for row in shown], "#222") | {
        "arrayminus": [row.difference.value - row.difference.low for row in shown]
    }
    marks = {
        "color": [COLOURS[0] if row.decided else GREY for row in shown],
        "symbol": ["circle" if row.decided else "circle-open" for row in shown],
    }
    trace: Spec = {
        "type": "scatter",
        "mode": "markers",
        "x": [row.difference.value for row in shown],
        "y": list(range(len(shown))),
    }
    trace |= {
        "marker": marks,
        "error_x": reach,
        "hovertext": [hover(row.claim) for row in shown],
        "hoverinfo": "text+x",
    }
    tall = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    band = {"type": "rect", "x0": -margin, "x1": margin, "fillcolor": "#ddd", "line": {"width": 0}} | tall
    zero = {"type": "line", "x0": 0, "x1": 0, "line": {"color": GREY, "width": 1}} | tall
    caption = f"Each difference{unit(score, ' in points')}, with its interval. "
    caption += f"The band is {points(margin, score)} either way, and hollow" if margin else "Hollow"
    caption += " marks are undecided."
    caption += f" These are the first {MOST_ROWS}." if len(rows) > MOST_ROWS else ""
    x, y = axis(f"{score_name(score)} difference"), row_axis([row.label for row in shown])
    # Each arm's name is shortened by itself, so that both can be made out.
    y["ticktext"] = [
        " − ".join(label(side, 26 if len(row.label) <= 30 else 14) for side in row.label.split(" − "))
        if " − " in row.label
        else text
        for row, text in zip(shown, y["ticktext"], strict=True)
    ]
    yield Figure("verdicts", caption, [trace], x, y, 80 + 17 * len(shown), [band, zero])
