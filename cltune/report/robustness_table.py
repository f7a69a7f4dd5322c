"""The table of [robustness], with a row for each arm: for pages, and as data."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.orders import extremes, positions
from cltune.report.questions.probes import is_probed, probed, probed_scores
from cltune.report.questions.rate import OTHER_RATES, other_rates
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
from cltune.stats.seeds_and_orders import SOURCES

_INTERVALS = ("sd", "seed_sd", "order_sd", "worst_tenth")
_ORDERS = [f"{side}_order{part}" for side in ("worst", "best") for part in ("", "_score", "_classes")]
_COLUMNS = [
    *["draws", "mean", *(f"{name}{end}" for name in _INTERVALS for end in ("", "_low", "_high")), "larger"],
    *[*_ORDERS, "harmful_classes", "position_r2", "lambda_matters"],
    *(f"{source}_share{end}" for source in SOURCES for end in ("", "_low", "_high")),
    *(f"{label.replace('-', '_')}_loss{end}" for label in OTHER_RATES for end in ("", "_low", "_high")),
]


def _intervals(analysis: StudyAnalysis, arm: ArmRuns) -> dict[str, Interval | None]:
    whole, sources = spread(arm), seeds_or_orders(analysis, arm)
    return dict(
        zip(_INTERVALS, (whole.sd, sources.seed_sd, sources.order_sd, whole.worst_tenth), strict=True)
    )


def spread_table(analysis: StudyAnalysis, group: Group) -> Table:
    header = ["arm", "draws", "mean", "sd", "seeds, %", "orders, %", "luck, %", "worst tenth", "worst order"]
    rows = [
        [
            *(arm.name, str(len(scores := probed_scores(arm))), f"{scores.mean():.1f}"),
            interval_text((whole := spread(arm)).sd),
            *(
                interval_text(share, ".0f") if share else ABSENT
                for share in map(seeds_or_orders(analysis, arm).shares.get, SOURCES)
            ),
            interval_text(whole.worst_tenth) if whole.worst_tenth else ABSENT,
            next((f"{one.score:.1f}" for one in extremes(analysis, arm)["worst"]), ABSENT),
        ]
        for arm in probed(analysis, group)
    ]
    note = (
        f"The {split_name(group.score)} on fresh draws, with 95% intervals. The shares are of the variance, "
        "and luck is what belongs to one seed with one order. The worst tenth is the mean of the worst 10% "
        "of draws. An order that is shown to be worse than the rest is scored on "
        f"{counted(SEEDS_FOR_AN_ORDER, 'fresh seed')}."
    )
    return Table(f"Seeds, orders and luck: {group_title(group)}", header, rows, ("arm",), note)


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
    shares = {f"{source}_share": share for source, share in seeds_or_orders(analysis, arm).shares.items()}
    rates = zip(("lower_rate_loss", "higher_rate_loss"), other_rates(arm).values(), strict=False)
    for name, interval in (_intervals(analysis, arm) | shares | dict(rates)).items():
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
