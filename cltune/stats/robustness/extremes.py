"""The worst and best orders of the draws, and what they score on fresh seeds.

An order's first scores are partly luck, and it was picked for them. So only the fresh seeds are reported.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from cltune.report.arms import ArmRuns
from cltune.report.rows import comparable, finished, merit
from cltune.results.scores import score_of
from cltune.stats.one_look import look_at_draws
from cltune.stats.sequential import Rule

_AT_EACH_END = 2


@dataclass(frozen=True, eq=False)
class OrderScore:
    """An order's runs on fresh seeds, and their mean score."""

    order: str
    score: float
    runs: pd.DataFrame


@dataclass(frozen=True)
class RankingThere:
    """How the arms rank in some orders. Each pair is (ahead overall, behind overall).

    swapped: the pairs whose means there are the other way round. reversed: those of them shown to be so.
    """

    orders: tuple[str, ...]
    means: dict[ArmRuns, float]
    runs: int
    swapped: list[tuple[ArmRuns, ArmRuns]]
    reversed: list[tuple[ArmRuns, ArmRuns]]


def extreme_orders(arms: Sequence[ArmRuns]) -> tuple[list[str], list[str]]:
    """The worst and the best orders for these arms together, on validation data, the most extreme first."""
    tables = [pd.concat([arm.fresh("robustness"), arm.fresh("other-seed")]) for arm in arms]
    if not tables or any(rows.empty or len(finished(rows)) < len(rows) for rows in tables):
        return [], []
    merits = (rows.assign(merit=merit(rows, arm.score)) for arm, rows in zip(arms, tables, strict=True))
    ranked = list(
        pd.concat(merits).groupby("order")["merit"].mean().dropna().sort_values(kind="stable").index
    )
    count = min(_AT_EACH_END, len(ranked) // 2)
    return ranked[:count], ranked[::-1][:count]


def retrained(arm: ArmRuns, orders: Sequence[str]) -> list[OrderScore]:
    """Empty unless every one of these orders has all its fresh runs."""
    rows = arm.fresh("extreme-order").drop_duplicates(["seed", "order"])
    own = [rows[rows["order"] == order] for order in orders]
    if any(runs.empty or len(finished(runs)) < len(runs) for runs in own):
        return []
    return [
        OrderScore(order, float(comparable(runs, arm.score).mean()), runs)
        for order, runs in zip(orders, own, strict=True)
    ]


def ranking_there(ranked: Sequence[ArmRuns], orders: Sequence[str], margin: float) -> RankingThere | None:
    found = {arm: retrained(arm, orders) for arm in ranked}
    if len(ranked) < 2 or not all(found.values()):
        return None
    scores = {
        arm: comparable(pd.concat([one.runs for one in own]), arm.score).sort_index().to_numpy()
        for arm, own in found.items()
    }
    sign, pairs = score_of(ranked[0].score).direction, list(combinations(ranked, 2))
    leads = {pair: (sign * (scores[pair[0]] - scores[pair[1]])).round(10) for pair in pairs}
    swapped, rule = [pair for pair in pairs if leads[pair].mean() < 0], Rule(margin, len(pairs))
    shown = [pair for pair in swapped if look_at_draws(leads[pair], rule).verdict == "worse"]
    means = {arm: float(own.mean()) for arm, own in scores.items()}
    return RankingThere(tuple(orders), means, len(scores[ranked[0]]), swapped, shown)
