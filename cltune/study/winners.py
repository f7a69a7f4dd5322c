"""What tuning leaves to the stages after it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from cltune.config.arm import Arm
from cltune.config.outline import Repeats
from cltune.report.analysis import StudyAnalysis
from cltune.results.arms import ArmRuns
from cltune.results.draws import Draw, Draws
from cltune.results.groups import Group
from cltune.results.stages import Label
from cltune.results.table import finished
from cltune.spec import Order
from cltune.study.trial import Rounds, Trial
from cltune.study.tune import afresh

Search = tuple[Arm, Rounds[None]]


@dataclass(frozen=True)
class Winners:
    """A study's tuned arms. Like tuning, the stages that use them are replayed at every start.

    trials: by arm, those recorded so far. analyse: of the study as far as this start has come.
    waiting: the arms that lack runs and are not to be trained now. It may grow after any round.
    """

    arms: Mapping[str, Arm]
    trials: Mapping[str, list[Trial]]
    analyse: Callable[[], StudyAnalysis]
    waiting: Collection[str]

    def is_ready(self, arm: ArmRuns) -> bool:
        return bool(len(finished(arm.chosen_runs))) and arm.info.name not in self.waiting

    def trial(self, arm: ArmRuns, number: int) -> Trial:
        return self.trials[arm.info.name][number]

    def winner(self, arm: ArmRuns) -> Trial:
        return self.trial(arm, arm.chosen_runs["trial"].iloc[0])

    def draws(self, group: Group) -> Draws:
        members, fixed = [self.arms[arm.info.name] for arm in group.arms], list[Order]()
        if any(arm.ignores_orders for arm in members):
            fixed = ["natural"]
        elif all(arm.fixed_orders for arm in members):
            fixed = sorted({order for arm in members for order in arm.repeats.orders}, key=str)
        used = (part for arm in self.arms.values() for part in (arm.repeats, arm.confirm) if part)
        return Draws.clear_of((number for part in used for number in (*part.seeds, *part.orders)), fixed)

    def on(self, runs: ArmRuns, setting: Trial, draws: list[Draw], label: Label) -> Search:
        """Trains the setting on each of the draws."""
        arm = self.arms[runs.info.name]
        return arm, afresh(arm, setting, [Repeats((seed,), (order,)) for seed, order in draws], label)
