"""The tables of [robustness]: for pages, and as data."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cltune.report.analysis import StudyAnalysis
from cltune.report.groups import Group
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, classes_text, counted, group_title, interval_text
from cltune.results.conditions import condition_cells
from cltune.results.robustness_plan import SEEDS_FOR_AN_ORDER
from cltune.results.scores import split_name
from cltune.stats.robustness.arm import Robustness
from cltune.stats.robustness.spread import Interval

_INTERVALS = ("sd", "seed_sd", "order_sd", "worst_tenth")
_ORDERS = [f"{side}_order{part}" for side in ("worst", "best") for part in ("", "_score", "_classes")]
_COLUMNS = [
    *["draws", "mean", *(f"{name}{end}" for name in _INTERVALS for end in ("", "_low", "_high")), "larger"],
    *[*_ORDERS, "harmful_classes", "position_r2", "lambda_matters"],
]


def _intervals(found: Robustness) -> dict[str, Interval | None]:
    sources, spread = found.sources, found.spread
    by_source = (sources.seed_sd, sources.order_sd) if sources else (spread.sd, None)
    return dict(zip(_INTERVALS, (spread.sd, *by_source, spread.worst_tenth), strict=True))


def _cell(found: Interval | None, form: str = "z.1f") -> str:
    return interval_text(found, form) if found else ABSENT


def spread_table(analysis: StudyAnalysis, group: Group) -> Table:
    header = ["arm", "draws", "mean", "sd", "sd from seeds", "sd from orders", "worst tenth", "worst order"]
    rows = [
        [
            *(arm.name, str(len(found.scores)), f"{found.scores.mean():.1f}"),
            *map(_cell, _intervals(found).values()),
            next((f"{one.score:.1f}" for one in found.extremes[0]), ABSENT),
        ]
        for arm, found in analysis.robust(group).items()
    ]
    note = (
        f"The {split_name(group.score)} on fresh draws, with 95% intervals. The luck of one seed in one "
        "order is in both the sd from seeds and that from orders. The worst tenth is the mean of the worst "
        f"10% of draws. The order that did worst is scored again, on "
        f"{counted(SEEDS_FOR_AN_ORDER, 'fresh seed')}."
    )
    return Table(f"Seeds and orders: {group_title(group)}", header, rows, ("arm",), note)


def steadiness_table(analysis: StudyAnalysis, group: Group) -> Table:
    rows = [
        {"pair": f"{first.name} − {second.name}", "sd": _cell(found.sd, "+z.1f")}
        | {"worst tenth": _cell(found.worst_tenth, "+z.1f")}
        | {"steadier": {"first": first.name, "second": second.name, None: "cannot tell"}[found.steadier]}
        for (first, second), found in analysis.steadiness(group).items()
    ]
    note = (
        f"Differences in points of {split_name(group.score)}, on the same draws. A column's intervals "
        "hold together 95% of the time. Steadier means a smaller sd. The worst tenth also moves with the "
        "mean."
    )
    return Table.of("Which arm is steadier?", rows, ("pair", "steadier"), note)


def extremes_table(analysis: StudyAnalysis, group: Group) -> Table:
    rows = [
        {"arm": arm.name, "in the draws": f"{place}{side}", "order": one.order}
        | {"on fresh seeds": f"{one.score:.1f}", "from the mean": f"{one.score - found.scores.mean():+z.1f}"}
        | {"classes, task by task": classes_text(found.classes(one)) or ABSENT}
        for arm, found in analysis.robust(group).items()
        for side, own in zip(("worst", "best"), found.extremes, strict=True)
        for place, one in zip(("", "second "), own, strict=False)
    ]
    note = (
        f"The orders were picked on validation data. Each score is the mean {split_name(group.score)} of "
        f"{counted(SEEDS_FOR_AN_ORDER, 'fresh seed')}, so one that was only unlucky returns to the mean."
    )
    return Table.of(
        "The worst and best orders", rows, ("arm", "in the draws", "order", "classes, task by task"), note
    )


def robustness_frame(analysis: StudyAnalysis, groups: Sequence[Group]) -> pd.DataFrame:
    """One row for each arm. It is empty for an arm that lacks any of its runs."""
    rows = []
    for group in groups:
        for arm in group.arms:
            figures = _figures(found) if (found := analysis.robustness(arm)) else {}
            place = {"arm": arm.name} | condition_cells(group.condition) | {"benchmark": group.benchmark}
            rows.append(place | {column: figures.get(column) for column in _COLUMNS})
    return pd.DataFrame(rows)


def _figures(found: Robustness) -> dict[str, Any]:
    row: dict[str, Any] = {"draws": len(found.scores), "mean": float(found.scores.mean())}
    for name, interval in _intervals(found).items():
        if interval:
            row |= {name: interval.value, f"{name}_low": interval.low, f"{name}_high": interval.high}
    for side, own in zip(("worst", "best"), found.extremes, strict=True):
        if own:
            row |= {f"{side}_order": own[0].order, f"{side}_order_score": own[0].score}
            classes = found.classes(own[0])
            row[f"{side}_order_classes"] = json.dumps(classes, ensure_ascii=False) if classes else None
    if fit := found.positions:
        harmful = "; ".join(f"{one.name} {one.position}" for one in fit.harmful)
        row |= {"harmful_classes": harmful or None, "position_r2": fit.r2}
    return row | {"larger": found.sources and found.sources.larger, "lambda_matters": found.matters}
