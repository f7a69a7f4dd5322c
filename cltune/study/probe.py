"""The third stage: trains what it takes to say how seeds, orders, λ and the rate move each arm's score."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cltune.config.arm import Arm, Point
from cltune.errors import OptionError
from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.neighbours import is_near, scaled_keys
from cltune.report.questions.orders import extreme_orders, shown_orders
from cltune.report.questions.rate import OTHER_RATES, RATE
from cltune.results.arms import ArmRuns
from cltune.results.draws import Draw
from cltune.results.edges import PAPER_FACTOR
from cltune.results.groups import Group
from cltune.results.plans import MOST_SAMPLED, RobustnessPlan
from cltune.results.stages import Label
from cltune.results.table import is_weight
from cltune.spec import order_text
from cltune.study.plan import in_rounds
from cltune.study.racing import race
from cltune.study.references import Round
from cltune.study.trial import Rounds, Trial, best_of
from cltune.study.tune import together
from cltune.study.winners import Search, Winners


def probe(winners: Winners, plan: RobustnessPlan) -> Iterator[Round]:
    """The draws with their variations, and then their extreme orders."""
    for step in (_variations, _extremes):
        analysis = winners.analyse()
        searches = [search for group in analysis.groups for search in step(winners, analysis, group, plan)]
        yield from in_rounds(searches, winners.waiting)


def _variations(
    winners: Winners, analysis: StudyAnalysis, group: Group, plan: RobustnessPlan
) -> Iterator[Search]:
    draws = winners.draws(group)
    base, cells = list(map(draws.at, range(plan.draws))), list(draws.crossed(plan.crossed))
    labelled: dict[Label, list[Draw]] = {
        "robustness": base,
        "other-seed": [draws.at(seed, order) for seed, order in cells if seed > order],
        "other-order": [draws.at(seed, order) for seed, order in cells if seed < order],
    }
    for runs in filter(winners.is_ready, group.arms):
        arm, winner = winners.arms[runs.info.name], winners.winner(runs)
        yield from (winners.on(runs, winner, own, label) for label, own in labelled.items() if own)
        if runs.info.protocol in ("whole", "transfer"):
            yield arm, _other_rates(runs, winner, base)
        if runs.winner is not None and runs.keys:
            yield arm, _other_settings(winners, runs, base)


def _other_rates(runs: ArmRuns, winner: Trial, draws: list[Draw]) -> Rounds[None]:
    spec = winner.runs[0]
    if spec.built_in and RATE not in runs.keys and spec.method.build().updates_per_batch:
        trains = {
            label: replace(spec.train, lr=spec.train.lr * factor) for label, factor in OTHER_RATES.items()
        }
        yield [
            Trial(label, winner.params, replace(spec, train=own).repeated(draws))
            for label, own in trains.items()
        ]


def _other_settings(winners: Winners, runs: ArmRuns, draws: list[Draw]) -> Rounds[None]:
    """The default, and each key 4 times off the winner, with the other keys held and retuned."""
    arm, chosen = winners.arms[runs.info.name], winners.winner(runs).params
    defaults = {key: runs.info.settings.get(key) for key in runs.keys if key not in runs.benchmark_keys}
    wanted = [] if None in defaults.values() else _points(arm, [chosen | defaults])
    if runs.default_trial is not None:
        wanted = _points(arm, [winners.trial(runs, runs.default_trial).params])
    tried = runs.trials.index if runs.info.gridded else runs.ranking.index[:MOST_SAMPLED]
    others = [chosen, *(winners.trial(runs, number).params for number in tried)]
    races = []
    for side in _sides(runs, arm, chosen):
        wanted += _points(arm, [chosen | side])
        races.append(_retuned(arm, _points(arm, [params | side for params in others]), wanted))
    yield from together(races)
    distinct = {point.spec.key: point for point in wanted}
    distinct.pop(arm.point(chosen).spec.key, None)
    yield [Trial("other-setting", point.params, point.spec.repeated(draws)) for point in distinct.values()]


def _retuned(arm: Arm, points: list[Point], wanted: list[Point]) -> Rounds[None]:
    """Adds the best of the points to those wanted. The runs of tuning are reused, so few are new."""
    if points[1:]:
        raced = yield from race(arm, lambda point: arm.repeats.runs(point.spec), None, points)
        if best := best_of(raced, arm.search.objective[0]):
            wanted.append(arm.point(best.params))


def _sides(runs: ArmRuns, arm: Arm, chosen: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Any λ or rate can be trained. Of another option, only the searched range is known to be safe."""
    for key in scaled_keys(runs):
        tried = [value for value in arm.values(key) if isinstance(value, int | float)]
        for value in (chosen[key] / PAPER_FACTOR, chosen[key] * PAPER_FACTOR):
            value = next((own for own in tried if is_near(own, value)), value)
            whole = all(isinstance(own, int) for own in tried)
            safe = min(tried) <= value <= max(tried) and (value == int(value) or not whole)
            if is_weight(key) or key == RATE or safe:
                yield {key: int(value) if whole and safe else value}


def _points(arm: Arm, settings: list[dict[str, Any]]) -> list[Point]:
    """The distinct ones that can be trained."""
    points: dict[str, Point] = {}
    for params in settings:
        with suppress(OptionError):
            point = arm.point(params)
            points.setdefault(point.spec.key, point)
    return list(points.values())


def _extremes(
    winners: Winners, analysis: StudyAnalysis, group: Group, plan: RobustnessPlan
) -> Iterator[Search]:
    draws = winners.draws(group)
    by_order = {order_text(draws.at(place)[1]): place for place in reversed(range(plan.draws))}
    # Every arm also takes the orders that are extreme for the arms together, to be compared there.
    common = extreme_orders(group.ranked)
    for arm in filter(winners.is_ready, group.arms):
        orders = dict.fromkeys(order for side in (*shown_orders(arm), *common) for order in side)
        if fresh := [draw for order in orders for draw in draws.repeats_of_order(by_order[order])]:
            yield winners.on(arm, winners.winner(arm), fresh, "extreme-order")
