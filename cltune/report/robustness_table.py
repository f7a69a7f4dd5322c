"""The table of [robustness], with a row for each arm: for pages, and as data."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.orders import extremes, positions
from cltune.report.questions.probes import is_probed, probed, probed_scores
from cltune.report.questions.sensitivity import sensitivity
from cltune.report.questions.spread import seeds_or_orders, spread
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, counted, group_title, interval_text
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_cells
from cltune.results.draws import SEEDS_FOR_AN_ORDER
from cltune.results.groups import Group
from cltune.results.scores import split_name
from cltune.stats.intervals import Interval

_INTERVALS = ("sd", "seed_sd", "order_sd", "worst_tenth")
_ORDERS = [f"{side}_order{part}" for side in ("worst", "best") for part in ("", "_score", "_classes")]
_COLUMNS = [
    *["draws", "mean", *(f"{name}{end}" for name in _INTERVALS for end in ("", "_low", "_high")), "larger"],
    *[*_ORDERS, "harmful_classes", "position_r2", "lambda_matters"],
]


def _intervals(analysis: StudyAnalysis, arm: ArmRuns) -> dict[str, Interval | None]:
    whole, sources = spread(arm), seeds_or_orders(analysis, arm)
    return dict(
        zip(_INTERVALS, (whole.sd, sources.seed_sd, sources.order_sd, whole.worst_tenth), strict=True)
    )


def spread_table(analysis: StudyAnalysis, group: Group) -> Table:
    header = ["arm", "draws", "mean", "sd", "sd from seeds", "sd from orders", "worst tenth", "worst order"]
    rows = [
        [
            *(arm.name, str(len(scores := probed_scores(arm))), f"{scores.mean():.1f}"),
            *(interval_text(found) if found else ABSENT for found in _intervals(analysis, arm).values()),
            next((f"{one.score:.1f}" for one in extremes(analysis, arm)["worst"]), ABSENT),
        ]
        for arm in probed(analysis, group)
    ]
    note = (
        f"The {split_name(group.score)} on fresh draws, with 95% intervals. The luck of one seed in one "
        "order is in both the sd from seeds and that from orders. The worst tenth is the mean of the worst "
        f"10% of draws. The order that did worst is scored again, on "
        f"{counted(SEEDS_FOR_AN_ORDER, 'fresh seed')}."
    )
    return Table(f"Seeds and orders: {group_title(group)}", header, rows, ("arm",), note)


def robustness_frame(analysis: StudyAnalysis, groups: Sequence[Group]) -> pd.DataFrame:
    """One row for each arm. It is empty for an arm that lacks any of its runs."""
    rows = []
    for group in groups:
        for arm in group.arms:
            figures = _figures(analysis, arm) if is_probed(analysis, arm) else {}
            place = {"arm": arm.name} | condition_cells(group.condition) | {"benchmark": group.benchmark}
            rows.append(place | {column: figures.get(column) for column in _COLUMNS})
    return pd.DataFrame(rows)


def _figures(analysis: StudyAnalysis, arm: ArmRuns) -> dict[str, Any]:
    scores = probed_scores(arm)
    row: dict[str, Any] = {"draws": len(scores), "mean": float(scores.mean())}
    for name, interval in _intervals(analysis, arm).items():
        if interval:
            row |= {name: interval.value, f"{name}_low": interval.low, f"{name}_high": interval.high}
    for side, own in extremes(analysis, arm).items():
        for one in own[:1]:
            row |= {f"{side}_order": one.order, f"{side}_order_score": one.score}
            row[f"{side}_order_classes"] = (
                json.dumps(one.classes, ensure_ascii=False) if one.classes else None
            )
    if fit := positions(analysis, arm):
        harmful = "; ".join(f"{one.name} {one.position}" for one in fit.harmful)
        row |= {"harmful_classes": harmful or None, "position_r2": fit.r2}
    row["larger"] = seeds_or_orders(analysis, arm).larger
    return row | {"lambda_matters": sensitivity(analysis, arm).matters}
