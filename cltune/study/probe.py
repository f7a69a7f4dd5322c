"""The third stage: trains what it takes to say how seeds, orders and λ move each arm's score."""

from collections.abc import Iterator
from typing import Any

from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.orders import extreme_orders
from cltune.report.questions.setting import plateaus
from cltune.results.arms import ArmRuns
from cltune.results.edges import PAPER_FACTOR
from cltune.results.groups import Group
from cltune.results.plans import RobustnessPlan
from cltune.results.table import is_weight
from cltune.spec import order_text
from cltune.study.plan import in_rounds
from cltune.study.references import Round
from cltune.study.trial import Trial
from cltune.study.winners import Search, Winners


def probe(winners: Winners, plan: RobustnessPlan) -> Iterator[Round]:
    """The draws with their repeats, and then their extreme orders."""
    for step in (_repeats, _extremes):
        analysis, places = winners.analyse(), range(plan.draws)
        searches = [search for group in analysis.groups for search in step(winners, analysis, group, places)]
        yield from in_rounds(searches, winners.waiting)


def _repeats(winners: Winners, analysis: StudyAnalysis, group: Group, places: range) -> Iterator[Search]:
    draws = winners.draws(group)
    base = list(map(draws.at, places))
    for arm in filter(winners.is_ready, group.arms):
        winner = winners.winner(arm)
        yield winners.on(arm, winner, base, "robustness")
        if len(draws.fixed_orders) != 1:  # with one order, the draws differ only in their seeds as it is
            yield winners.on(arm, winner, list(map(draws.with_other_seed, places)), "other-seed")
            yield winners.on(arm, winner, list(map(draws.with_other_order, places)), "other-order")
        for setting in _other_settings(winners, analysis, arm):
            yield winners.on(arm, setting, base, "other-setting")


def _other_settings(winners: Winners, analysis: StudyAnalysis, runs: ArmRuns) -> list[Trial]:
    """The winner's neighbours in each loss weight, and the default."""
    if runs.winner is None or not runs.keys:
        return []
    arm, chosen, wanted = winners.arms[runs.info.name], winners.winner(runs).params, list[dict[str, Any]]()
    for item in plateaus(analysis, runs):
        wanted += [winners.trial(runs, n).params for n in item.neighbours.values() if n is not None]
        if not runs.info.gridded and item.chosen:  # a sampler has tried no neighbour as such
            near = (item.chosen / PAPER_FACTOR, item.chosen * PAPER_FACTOR)
            wanted += [chosen | {item.key: value} for value in near if _may_try(runs, item.key, value)]
    defaults = {key: runs.info.settings.get(key) for key in runs.keys if key not in runs.benchmark_keys}
    if runs.default_trial is not None:
        wanted.append(winners.trial(runs, runs.default_trial).params)
    elif None not in defaults.values():
        wanted.append(chosen | defaults)
    points = {point.spec.key: point for point in map(arm.point, wanted)}
    points.pop(arm.point(chosen).spec.key, None)
    return [Trial(None, point.params, [point.spec]) for point in points.values()]


def _may_try(arm: ArmRuns, key: str, value: float) -> bool:
    """Any λ can be trained. Of an outside trainer's option, only its range is known to be safe."""
    span = arm.info.space[key]
    return is_weight(key) or (
        isinstance(span, dict) and not span["integer"] and span["low"] <= value <= span["high"]
    )


def _extremes(winners: Winners, analysis: StudyAnalysis, group: Group, places: range) -> Iterator[Search]:
    draws = winners.draws(group)
    by_order = {order_text(draws.at(place)[1]): place for place in reversed(places)}
    # Every arm also takes the orders that are extreme for the arms together, to be compared there.
    common = extreme_orders(group.ranked)
    for arm in filter(winners.is_ready, group.arms):
        orders = dict.fromkeys(order for side in (*extreme_orders([arm]), *common) for order in side)
        if fresh := [draw for order in orders for draw in draws.repeats_of_order(by_order[order])]:
            yield winners.on(arm, winners.winner(arm), fresh, "extreme-order")
