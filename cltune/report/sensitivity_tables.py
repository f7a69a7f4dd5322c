"""The losses at 4 times off the winner, and LUNCH's table of the scores there: as pages and as data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

import pandas as pd

from cltune.report.analysis import MOST_ARMS_IN_FULL, StudyAnalysis
from cltune.report.figures.axes import axis, row_axis
from cltune.report.figures.canvas import Figure
from cltune.report.figures.marks import GREY, intervals_by_row
from cltune.report.questions.neighbours import Neighbours, Variant, is_near, neighbours
from cltune.report.questions.rate import fixed_rate, fixed_rates_text
from cltune.report.questions.sensitivity import READINGS, Reading, less_sensitive, sensitivity
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    chosen_on,
    diverged_share,
    gap_digits,
    group_title,
    interval_text,
    key_name,
    mean_and_sd,
    unit,
    value_text,
    weight_labels,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_cells
from cltune.results.edges import PAPER_FACTOR
from cltune.results.groups import Group
from cltune.results.scores import is_objective, score_name, split_name
from cltune.results.table import count_status
from cltune.stats.intervals import Interval

_SCORES = ("faa", "wca", "aaa")
_MULTIPLES = {0.25: "λ/4", 1.0: "λ", 4.0: "4λ"}
_ENDS = ("_loss", "_low", "_high")


def _keys(
    analysis: StudyAnalysis, groups: Sequence[Group]
) -> Iterator[tuple[Group, ArmRuns, str, Neighbours]]:
    for group in groups:
        for arm in group.ranked:
            if near := neighbours(analysis, arm):
                yield from ((group, arm, key, near) for key in arm.keys)


def _loss(analysis: StudyAnalysis, near: Neighbours, key: str, reading: Reading) -> Interval | None:
    """A loss at another step is in the arm's answer, and has no place under this heading."""
    at_four = is_near(near.factors.get(key, 0), PAPER_FACTOR)
    return sensitivity(analysis, near.winner.arm).losses.get((key, reading)) if at_four else None


def _naming(group: Group, arm: ArmRuns, key: str) -> dict[str, Any]:
    return {"arm": arm.name} | condition_cells(group.condition) | {"benchmark": group.benchmark, "key": key}


def sensitivity_frame(analysis: StudyAnalysis) -> pd.DataFrame:
    """A row for each arm and searched key. The losses are empty unless both sides were tried."""
    rows = []
    for group, arm, key, near in _keys(analysis, analysis.groups):
        row = _naming(group, arm, key) | {"chosen": near.winner.setting[key]}
        for reading in READINGS:
            ends = astuple(_loss(analysis, near, key, reading) or Interval(math.nan))
            row |= {reading + name: value for name, value in zip(_ENDS, ends, strict=True)}
            pairs = less_sensitive(analysis, group).get((key, reading), [])
            row[f"{reading}_less_than"] = "; ".join(other.name for own, other in pairs if own is arm)
        row["other_keys"] = ", ".join(other for other in arm.keys if other != key)
        row["fixed_rate"] = next(iter(fixed_rate(arm).values()), None)
        rows.append(row | {"score": arm.score, "source": sensitivity(analysis, arm).source})
    return pd.DataFrame(rows, columns=None if rows else ["arm", "key", "held_loss", "retuned_loss"])


def sensitivity_table(analysis: StudyAnalysis, group: Group) -> Table:
    rows, sources = [], dict[str, None]()
    for _, arm, key, near in _keys(analysis, [group]):
        losses = (_loss(analysis, near, key, reading) for reading in READINGS[: len(arm.keys)])
        form = gap_digits(group.score, "z.1f")
        cells = [*(interval_text(loss, form) if loss else ABSENT for loss in losses), ABSENT][:2]
        rows.append([arm.name, key_name(key, arm.labels), value_text(near.winner.setting[key]), *cells])
        sources[sensitivity(analysis, arm).source] = None
    note = (
        f"{unit(group.score, 'Points of') or 'The'} {split_name(group.score)} lost on the worse side, "
        "with 95% intervals, on "
        f"{' or '.join(sources)}. The other searched keys are held as chosen, or retuned on "
        f"{chosen_on(group.ranked)}. {ABSENT}: a side was not tried, or there is no other key. "
        f"{fixed_rates_text([arm for arm in group.ranked if arm.keys])}"
    )
    header = ["arm", "key", "chosen", *READINGS]
    return Table(f"The loss at 4 times off: {group_title(group)}", header, rows, ("arm", "key"), note.strip())


def loss_plot(analysis: StudyAnalysis, group: Group) -> Iterator[Figure]:
    """For each leading arm's first key, which is a loss weight if it searches one."""
    rows: dict[ArmRuns, tuple[str, list[Interval]]] = {}
    for arm in group.ranked[:MOST_ARMS_IN_FULL]:
        near = neighbours(analysis, arm)
        if near and (key := next(iter(near.sides), None)) and _loss(analysis, near, key, "held"):
            losses = (_loss(analysis, near, key, reading) for reading in READINGS[: len(arm.keys)])
            rows[arm] = key_name(key, weight_labels(arm)), [loss or Interval(math.nan) for loss in losses]
    if not rows:
        return
    kinds, keys = max(len(losses) for _, losses in rows.values()), {key for key, _ in rows.values()}
    data = []
    for place, reading in enumerate(READINGS[:kinds]):
        own = [[*losses, Interval(math.nan)][place] for _, losses in rows.values()]
        data.append(intervals_by_row(f"other keys {reading}", place, kinds, own) | {"showlegend": kinds > 1})
    names = [arm.name if len(keys) == 1 else f"{arm.name}: {key}" for arm, (key, _) in rows.items()]
    gist = f"The loss with {next(iter(keys)) if len(keys) == 1 else 'a key'} 4 times off, on the worse side."
    sources = " or ".join(dict.fromkeys(sensitivity(analysis, arm).source for arm in rows))
    caption = f"{gist} The intervals are 95%, on {sources}. {fixed_rates_text(list(rows))}".strip()
    x = axis(
        f"{unit(group.score, 'points of ')}{split_name(group.score)} lost", zeroline=True, zerolinecolor=GREY
    )
    yield Figure("losses", caption, data, x, row_axis(names), 70 + 22 * len(rows), gist=gist)


def _around(analysis: StudyAnalysis, groups: Sequence[Group]) -> Iterator[tuple[dict[str, Any], Variant]]:
    """Each loss weight at λ/4, λ and 4λ, where that was tried."""
    for group, arm, key, near in _keys(analysis, groups):
        if key in arm.weights and key in near.sides and not is_objective(arm.score):  # it lacks `_SCORES`
            at_four = is_near(near.factors[key], PAPER_FACTOR)
            below, above = (side.held if at_four else None for side in near.sides[key])
            for multiple, one in zip(_MULTIPLES, (below, near.winner, above), strict=True):
                if one:
                    yield _naming(group, arm, key) | {"multiple": multiple, "value": one.setting[key]}, one


def lambda_frame(analysis: StudyAnalysis) -> pd.DataFrame:
    rows = []
    for row, one in _around(analysis, analysis.groups):
        row |= {"runs": len(one.runs), "diverged": count_status(one.runs, "diverged"), "fresh": one.fresh}
        for score in _SCORES:
            row |= {score: one.runs[score].mean(), f"{score}_sd": one.runs[score].std()}
        rows.append(row)
    return pd.DataFrame(rows, columns=None if rows else ["arm", "key", "multiple", "value", *_SCORES])


def lambda_table(analysis: StudyAnalysis, group: Group) -> Table:
    around = list(_around(analysis, [group]))
    rows = [
        [
            row["arm"],
            key_name(row["key"], group.labels),
            _MULTIPLES[row["multiple"]],
            value_text(row["value"]),
        ]
        + [mean_and_sd(one.runs[score], ".1f") for score in _SCORES]
        + [diverged_share(one.runs)]
        for row, one in around
    ]
    sources = dict.fromkeys("fresh draws" if one.fresh else "the runs of tuning" for _, one in around)
    note = (
        f"Test scores in percent, mean ± sd over {' or '.join(sources)}, with the other keys held as chosen. "
        f"Diverged runs count at chance. {fixed_rates_text([one.arm for _, one in around])}"
    )
    header = ["arm", "weight", "at", "value", *map(score_name, _SCORES), "diverged"]
    title = f"Scores at λ/4, λ and 4λ: {group_title(group)}"
    return Table(title, header, rows, ("arm", "weight", "at"), note.strip())
