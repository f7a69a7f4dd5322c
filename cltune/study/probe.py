"""After the verdicts: trains what it takes to say how seeds, orders and λ move each arm's score."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cltune.config.arm import Arm
from cltune.report.analysis import StudyAnalysis
from cltune.report.arms import ArmRuns
from cltune.report.groups import Group
from cltune.report.rows import finished, is_weight
from cltune.results.robustness_plan import SEEDS_FOR_AN_ORDER, STRIDE, RobustnessPlan
from cltune.results.stages import Stage
from cltune.spec import Order, order_text
from cltune.stats.plateau import PAPER_FACTOR
from cltune.stats.robustness.extremes import extreme_orders
from cltune.study.draws import Draws
from cltune.study.plan import in_rounds
from cltune.study.protocols import on_draws
from cltune.study.trial import Rounds, Trial

_Searches = Iterator[tuple[Arm, Rounds[None]]]


@dataclass
class RobustnessStage:
    """The draws with their repeats, and then their extreme orders. Fields: as in `VerdictStage`."""

    arms: Mapping[str, Arm]
    plan: RobustnessPlan
    trials: Mapping[str, list[Trial]]
    analyse: Callable[[], StudyAnalysis]
    waiting: Collection[str]

    def rounds(self) -> Iterator[list[tuple[Arm, Trial]]]:
        analysis = self.analyse()
        repeats = [search for group in analysis.groups for search in self._repeats(group, analysis)]
        yield from in_rounds(repeats, self.waiting)
        extremes = [search for group in self.analyse().groups for search in self._extremes(group)]
        yield from in_rounds(extremes, self.waiting)

    def _ready(self, group: Group) -> Iterator[tuple[ArmRuns, Arm, Trial]]:
        for runs in group.arms:
            if len(finished(runs.chosen_runs)) and (name := runs.info.name) not in self.waiting:
                yield runs, self.arms[name], self.trials[name][runs.chosen_runs["trial"].iloc[0]]

    def _repeats(self, group: Group, analysis: StudyAnalysis) -> _Searches:
        draws, places = Draws(self.arms, group), range(self.plan.draws)
        stages: dict[Stage, list[tuple[int, Order]]] = {"robustness": draws.at(places)}
        if len(draws.fixed_orders) != 1:  # with one order, the draws differ only in their seeds as it is
            step = 1 if draws.fixed_orders else 2 * STRIDE
            stages["other-seed"] = [(draws.seed(STRIDE + place), draws.order(place)) for place in places]
            stages["other-order"] = [(draws.seed(place), draws.order(step + place)) for place in places]
        for runs, arm, winner in self._ready(group):
            yield from ((arm, on_draws(arm, winner, own, stage)) for stage, own in stages.items())
            for setting in self._other_settings(runs, winner, analysis):
                yield arm, on_draws(arm, setting, stages["robustness"], "other-setting")

    def _other_settings(self, runs: ArmRuns, winner: Trial, analysis: StudyAnalysis) -> list[Trial]:
        """The winner's neighbours in each loss weight, and the default."""
        if runs.winner is None or not runs.keys:
            return []
        arm, wanted = self.arms[runs.info.name], list[dict[str, Any]]()
        for item in analysis.plateaus(runs):
            numbers = [own["trial"].iloc[0] for own in item.neighbours[::2] if len(own)]
            wanted += [self.trials[arm.name][number].params for number in numbers]
            if not runs.info.gridded and item.chosen:  # a sampler has tried no neighbour as such
                near = (item.chosen / PAPER_FACTOR, item.chosen * PAPER_FACTOR)
                wanted += [winner.params | {item.key: v} for v in near if _may_try(runs, item.key, v)]
        defaults = {key: runs.info.settings.get(key) for key in runs.keys if key not in runs.benchmark_keys}
        if runs.default_trial is not None:
            wanted.append(self.trials[arm.name][runs.default_trial].params)
        elif None not in defaults.values():
            wanted.append(winner.params | defaults)
        points = {point.spec.key: point for point in map(arm.point, wanted)}
        points.pop(arm.point(winner.params).spec.key, None)
        return [Trial(None, point.params, [point.spec]) for point in points.values()]

    def _extremes(self, group: Group) -> _Searches:
        ready, draws = list(self._ready(group)), Draws(self.arms, group)
        places = {order_text(draws.order(place)): place for place in reversed(range(self.plan.draws))}
        # Every arm also takes the orders that are extreme for the arms together, to be compared there.
        common = extreme_orders(group.ranked)
        for runs, arm, winner in ready:
            chosen = dict.fromkeys(
                places[order] for side in (*extreme_orders([runs]), *common) for order in side
            )
            fresh = [
                (draws.seed(3 * STRIDE + SEEDS_FOR_AN_ORDER * place + repeat), draws.order(place))
                for place in chosen
                for repeat in range(SEEDS_FOR_AN_ORDER)
            ]
            if fresh:
                yield arm, on_draws(arm, winner, fresh, "extreme-order")


def _may_try(arm: ArmRuns, key: str, value: float) -> bool:
    """Any λ can be trained. Of an outside trainer's option, only its range is known to be safe."""
    span = arm.info.space[key]
    return is_weight(key) or (
        isinstance(span, dict) and not span["integer"] and span["low"] <= value <= span["high"]
    )
