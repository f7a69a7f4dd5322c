"""Which order is worst, and why? Orders are picked on validation data.

An order's first scores are partly luck, and it was picked for them. So [robustness] scores it on fresh seeds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from cltune.report.analysis import StudyAnalysis, once
from cltune.report.questions.probes import (
    CROSSED,
    crossed_runs,
    crossed_table,
    crossed_text,
    full_table,
    probed,
    probed_scores,
    unscored,
)
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, classes_text, counted, digits, number
from cltune.results.arms import ArmRuns
from cltune.results.draws import SEEDS_FOR_AN_ORDER
from cltune.results.groups import Group
from cltune.results.samples import Samples
from cltune.results.scores import score_of, split_name
from cltune.results.stages import Label
from cltune.results.table import DRAW, comparable, finished, merit
from cltune.stats.positions import PositionFit, position_fit
from cltune.stats.seeds_and_orders import stands_out
from cltune.stats.verdicts import Rule, look_at_draws, weighted_sums
from cltune.support.text import first_few

_AT_EACH_END = 2
_MOST_FITTED = 500
_MOST_NAMED = 5
MOST_DRAWS_SHOWN = 30


@dataclass(frozen=True, eq=False)
class OrderScore:
    """An order's classes task by task, the runs that score it, and their mean."""

    order: str
    classes: list[list[str]]
    runs: pd.DataFrame
    score: float


def extreme_orders(arms: Sequence[ArmRuns]) -> tuple[list[str], list[str]]:
    """The worst and the best orders for these arms together, the most extreme first."""
    fresh = any(map(_has_probes, arms))
    tables = [pd.concat(map(arm.at_winner, CROSSED)) if fresh else arm.chosen_runs for arm in arms]
    tables = [rows[rows.duplicated("order", keep=False)] if fresh else rows for rows in tables]
    if not tables or any(rows.empty or len(finished(rows)) < len(rows) for rows in tables):
        return [], []
    merits = (rows.assign(merit=merit(rows, arm.score)) for arm, rows in zip(arms, tables, strict=True))
    ranked = list(
        pd.concat(merits).groupby("order")["merit"].mean().dropna().sort_values(kind="stable").index
    )
    count = min(_AT_EACH_END, len(ranked) // 2)
    return ranked[:count], ranked[::-1][:count]


def shown_orders(arm: ArmRuns) -> tuple[list[str], list[str]]:
    """Those of an arm's extreme orders that are shown to be worse, and better, than the rest."""
    fresh, sign = _has_probes(arm), score_of(arm.score).direction
    table = crossed_table(arm, True) if fresh else full_table(comparable(arm.chosen_runs, arm.score), False)
    worst, best = (
        [
            o
            for o in orders
            if o in table and stands_out(sign * table.to_numpy(), table.columns.get_loc(o)) == side
        ]
        for side, orders in zip((-1, 1), extreme_orders([arm]), strict=True)
    )
    return worst, best


def _has_probes(arm: ArmRuns) -> bool:
    return bool(len(arm.stage("robustness")))


def scored(analysis: StudyAnalysis, arm: ArmRuns, orders: Sequence[str]) -> list[OrderScore]:
    """Empty unless every one of these orders has all its runs."""
    rows, found = arm.at_winner("extreme-order" if _has_probes(arm) else "search").drop_duplicates(DRAW), []
    for order in orders:
        if (runs := rows[rows["order"] == order]).empty or len(finished(runs)) < len(runs):
            return []
        classes = next((record.class_order for record in analysis.samples.of(runs, 1)), [])
        found.append(OrderScore(order, classes, runs, float(comparable(runs, arm.score).mean())))
    return found


@once
def extremes(analysis: StudyAnalysis, arm: ArmRuns) -> dict[str, list[OrderScore]]:
    """The arm's own "worst" and "best" orders. None is named while some of its probes lack a score."""
    sides = ([], []) if unscored(arm) else shown_orders(arm)
    return {
        side: scored(analysis, arm, orders) for side, orders in zip(("worst", "best"), sides, strict=True)
    }


def worst_order_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    if not (worst := next(iter(extremes(analysis, arm)["worst"]), None)):
        return (
            "No order is shown to be worse than the rest"
            if all(extreme_orders([arm])) and not unscored(arm)
            else ""
        )
    fresh, classes = _has_probes(arm), classes_text(worst.classes)
    runs = (
        counted(len(worst.runs), "fresh seed")
        if fresh
        else f"the {counted(len(worst.runs), 'run')} that picked it"
    )
    mean = comparable(arm.at_winner("robustness" if fresh else "search"), arm.score).mean()
    form = digits(arm.score, ".1f")
    return (
        f"Order {worst.order}{f' ({classes})' if classes else ''} did worst, and is shown to be worse than "
        f"the rest. Its {split_name(arm.score)} is {worst.score:{form}} on {runs}, "
        f"against a mean of {mean:{form}}"
    )


def extremes_table(analysis: StudyAnalysis, group: Group) -> Table:
    rows = [
        {"arm": arm.name, "in the draws": f"{place}{side}", "order": one.order}
        | {
            "on fresh seeds": f"{one.score:.1f}",
            "from the mean": f"{one.score - probed_scores(arm).mean():+z.1f}",
        }
        | {"classes, task by task": classes_text(one.classes) or ABSENT}
        for arm in probed(analysis, group)
        for side, own in extremes(analysis, arm).items()
        for place, one in zip(("", "second "), own, strict=False)
    ]
    note = (
        f"These orders were picked on validation data, and are shown to differ from the rest. Each score "
        f"is the mean {split_name(group.score)} of {counted(SEEDS_FOR_AN_ORDER, 'fresh seed')}."
    )
    words = ("arm", "in the draws", "order", "classes, task by task")
    return Table.of("The worst and best orders", rows, words, note)


def on_ranking(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    """Whether the arms keep their ranking in the orders that are worst, and best, for them together."""
    for side, orders in zip(("lowest", "highest"), extreme_orders(group.ranked), strict=True):
        found = {arm: scored(analysis, arm, orders) for arm in group.ranked}
        if len(found) < 2 or not all(found.values()):
            continue
        scores = {
            arm: comparable(pd.concat([one.runs for one in own]), arm.score).sort_index().to_numpy()
            for arm, own in found.items()
        }
        means = first_few([f"{arm.name} {own.mean():.1f}" for arm, own in scores.items()], 2 * _MOST_NAMED)
        yield (
            f"In the {counted(len(orders), 'order')} in which the arms together scored {side}, on "
            f"{counted(len(scores[group.ranked[0]]), 'fresh seed')}: {means}. {_change(scores, analysis)}."
        )


def _change(scores: dict[ArmRuns, np.ndarray], analysis: StudyAnalysis) -> str:
    """scores: of the arms as they rank overall."""
    pairs, sign = list(combinations(scores, 2)), score_of(analysis.score).direction
    leads = {pair: weighted_sums([scores[arm] for arm in pair], [sign, -sign]) for pair in pairs}
    swapped, rule = [pair for pair in pairs if leads[pair].mean() < 0], Rule(analysis.margin, len(pairs))
    shown = [pair for pair in swapped if look_at_draws(leads[pair], rule).verdict == "worse"]
    named = first_few(
        [f"{behind.name} leads {ahead.name}" for ahead, behind in shown or swapped], _MOST_NAMED, "; "
    )
    if shown:
        return f"The ranking does not hold there: {named}"
    if swapped:
        return f"The means change places, but by no more than noise could cause: {named}"
    return "The ranking of the means holds there"


@once
def positions(analysis: StudyAnalysis, arm: ArmRuns) -> PositionFit | None:
    """The fit to every drawn order that the winner has. None where their classes are not known."""
    labels: list[Label] = [*CROSSED, "verdict"]
    rows = finished(pd.concat(map(arm.at_winner, labels))).drop_duplicates(DRAW).iloc[:_MOST_FITTED]
    orders = [record.class_order for record in analysis.samples.of(rows, len(rows))]
    if len(orders) < len(rows) or not all(orders):
        return None
    return position_fit(
        comparable(rows, arm.score).to_numpy(), orders, direction=score_of(arm.score).direction
    )


def positions_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    if not (fit := positions(analysis, arm)):
        return "no fit, as that needs ten orders whose classes are known, and scores that vary"
    quality = f"R² = {fit.r2:z.2f} on held-out orders, of {fit.orders}"
    if not fit.predicts:
        return f"withheld, as the first and last classes do not clearly predict the score ({quality})"
    named = [
        f"class {one.name} costs {one.points:.1f} points in the {one.position} task" for one in fit.harmful
    ]
    return f"{first_few(named, _MOST_NAMED, '; ') or 'no one class stands out'} ({quality})"


def draws_table(group: Group, axis: str, samples: Samples) -> Table:
    """Each arm's mean at its chosen setting, for each order or each seed. The worst comes first."""
    arms = [arm for arm in group.ranked if not crossed_runs(arm).empty]
    means = pd.DataFrame({arm.name: crossed_runs(arm).groupby(axis)[group.score].mean() for arm in arms})
    worst_first = (score_of(group.score).direction * means.mean(axis=1)).sort_values(kind="stable").index
    header, rows = [axis, *means.columns, *(["classes, task by task"] if axis == "order" else [])], []
    for value in worst_first[:MOST_DRAWS_SHOWN] if len(means) > 1 else ():
        rows.append([str(value), *(number(mean, digits(group.score)) for mean in means.loc[value])])
        if axis == "order":
            runs = next(
                own for arm in arms if len(own := crossed_runs(arm)[crossed_runs(arm)[axis] == value])
            )
            rows[-1].append(" | ".join(map(", ".join, samples.of(runs, 1)[0].class_order)) or ABSENT)
    note = (
        f"The mean {split_name(group.score)} at each arm's chosen setting, over {crossed_text(group.arms)}."
    )
    if len(means) > MOST_DRAWS_SHOWN:
        note += f" These are the worst {MOST_DRAWS_SHOWN}."
    return Table(f"Each {axis}", header, rows, (axis, "classes, task by task"), note)
