"""Each comparison's interval against the margin."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import rests_on_draws
from cltune.report.figures.axes import axis, row_axis
from cltune.report.figures.canvas import Figure, Spec, hover, label
from cltune.report.figures.marks import COLOURS, GREY, error_bars
from cltune.report.questions.verdicts import caveats, claim
from cltune.report.wording import gap_digits, interval_text, listed, points, span, unit
from cltune.results.groups import Group
from cltune.results.scores import score_name
from cltune.stats.intervals import Interval

MOST_ROWS = 30


@dataclass(frozen=True)
class Row:
    """A comparison to draw. claim: its outcome in words."""

    label: str
    claim: str
    difference: Interval
    decided: bool
    runs: int


def every_pair(analysis: StudyAnalysis, group: Group) -> Iterator[Figure]:
    rows = [
        Row(one.label, claim(one), one.difference, one.decided, one.judgement.runs)
        for one in analysis.within(group)
    ]
    return _interval_plot("verdicts", rows, analysis)


def against_the_best(analysis: StudyAnalysis, group: Group) -> Iterator[Figure]:
    """Or against the arm that the study names, which is then the only one that is compared with all."""
    if not (base := analysis.baseline(group) or next(iter(group.ranked), None)):
        return
    rows = [
        Row(arm.name, claim(found), found.difference_for(arm), found.decided, found.judgement.runs)
        for arm in group.ranked
        if arm is not base and (found := analysis.between(arm, base))
    ]
    yield from _interval_plot("against-best", rows, analysis, f" from {base.name}")


def on_outcomes(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    """How the pairs came out, and each effect of the ablation."""
    pairs = [found.judgement.verdict for found in analysis.within(group) if len(found.arms) == 2]
    kinds = {"different": ("better", "worse"), "equivalent": ("equivalent",), "undecided": ("undecided",)}
    counts = {name: sum(verdict in own for verdict in pairs) for name, own in kinds.items()}
    if pairs[1:] and analysis.has_verdicts:
        parts = (
            f"{count:,} {'is' if count == 1 else 'are'} {name}" for name, count in counts.items() if count
        )
        yield f"Of {len(pairs):,} pairs of arms, {listed(parts)}."
    for found in analysis.within(group) if analysis.has_verdicts else ():
        # Only an interaction has a positive first weight, and it is news only if there is one.
        plain = found.weights[0] > 0 and found.judgement.verdict in ("equivalent", "undecided")
        if found.arms[2:] and math.isfinite(found.difference.low) and not plain:
            doubts = "; ".join(caveats(found, analysis))
            size = interval_text(found.difference, gap_digits(group.score, "+z.1f"))
            yield f"{claim(found)}, {size}{f'; {doubts}' if doubts else ''}."


def _interval_plot(
    name: str, rows: Sequence[Row], analysis: StudyAnalysis, whose: str = ""
) -> Iterator[Figure]:
    margin, score = analysis.margin, analysis.score
    shown = [row for row in rows if math.isfinite(row.difference.value)][:MOST_ROWS]
    if not shown:
        return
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
        "error_x": error_bars([row.difference for row in shown], "#222"),
        "hovertext": [hover(row.claim) for row in shown],
        "hoverinfo": "text+x",
    }
    tall = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    band = {"type": "rect", "x0": -margin, "x1": margin, "fillcolor": "#ddd", "line": {"width": 0}} | tall
    zero = {"type": "line", "x0": 0, "x1": 0, "line": {"color": GREY, "width": 1}} | tall
    caption = f"Each difference{whose}{unit(score, ' in points')}, with its interval. "
    band_text = f"Arms are equivalent only if the whole interval lies in the grey, ±{points(margin, score)}. "
    caption += band_text if margin else ""
    caption += "" if all(row.decided for row in shown) else "Hollow marks are undecided."
    gist = caption.strip()
    kind = "fresh draw" if rests_on_draws(analysis.results) else "run"
    caption = f"{gist} Each is over {span([row.runs for row in shown], kind)}."
    caption += f" These are the first {MOST_ROWS}." if len(rows) > MOST_ROWS else ""
    x, y = axis(f"{score_name(score)} difference"), row_axis([row.label for row in shown])
    # Each arm's name is shortened by itself, so that both can be made out.
    y["ticktext"] = [
        " − ".join(label(side, 26 if len(row.label) <= 30 else 14) for side in row.label.split(" − "))
        if " − " in row.label
        else text
        for row, text in zip(shown, y["ticktext"], strict=True)
    ]
    yield Figure(name, caption, [trace], x, y, 80 + 17 * len(shown), [band, zero], gist)
