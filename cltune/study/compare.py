"""After tuning: trains each arm's winner and its rivals on fresh draws, until its comparisons are decided."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cltune.config.arm import Arm
from cltune.engine.keys import Training
from cltune.report.analysis import StudyAnalysis
from cltune.report.arms import ArmRuns
from cltune.report.escaping import for_terminal
from cltune.report.rows import comparable, finished
from cltune.report.sentences.answers import edge_text
from cltune.results.conditions import name_under
from cltune.results.verdict_plan import VerdictPlan
from cltune.stats.comparisons import Comparison
from cltune.stats.rivals import EARLY_LOOKS
from cltune.stats.sequential import FEWEST, looks
from cltune.study.draws import Draws
from cltune.study.plan import in_rounds
from cltune.study.protocols import on_draws
from cltune.study.trial import Trial

# A smaller lead cannot be called before FEWEST draws, and one large batch stacks better than three.
_EARLY_LEAD = 0.2


@dataclass
class VerdictStage:
    """The draws of a study. Like a search they are replayed at every start.

    trials: by arm, those recorded so far. analyse: of the study as far as this start has come.
    choose: stores an arm's winner. tell_open: is given the comparisons that go on.
    waiting: the arms that lack runs and are not to be trained now. It may grow after any round.
    """

    arms: Mapping[str, Arm]
    plan: VerdictPlan
    trials: Mapping[str, list[Trial]]
    analyse: Callable[[], StudyAnalysis]
    choose: Callable[[Arm, Trial], None]
    tell_open: Callable[[list[str]], None]
    waiting: Collection[str]
    # How many draws each setting has been given, by its trial in tuning.
    _given: Counter[Trial] = field(default_factory=Counter)

    def rounds(self) -> Iterator[list[tuple[Arm, Trial]]]:
        seconds_left, pace = 60 * (self.plan.minutes or math.inf), 0.0
        while going := list(filter(self._is_open, (analysis := self._with_leaders()).comparisons)):
            self.tell_open([name_under(found.label, found.group.condition) for found in going])
            groups = {arm: found.group for found in going for arm in found.arms}
            settings = {arm: self._settings(arm, analysis) for arm in groups}
            if not self._given:
                _warn_of_edges(list(groups), analysis)
            done = min(self._given[winner] for winner, *_ in settings.values())
            pace = pace or sum(arm.seconds_per_draw * len(own) for arm, own in settings.items())
            affordable = max(seconds_left / max(pace, 1e-9), 2 - done)
            look = self._next_look(done, going, contested=any(own[1:] for own in settings.values()))
            if (until := int(min(look, self.plan.most_draws, done + affordable))) <= done:
                return
            searches, drawn = [], {group: Draws(self.arms, group) for group in set(groups.values())}
            for runs, own in settings.items():
                arm = self.arms[runs.info.name]
                for setting in (setting for setting in own if self._given[setting] < until):
                    draws = drawn[groups[runs]].at(range(self._given[setting], until))
                    searches.append((arm, on_draws(arm, setting, draws, "verdict")))
                    self._given[setting] = until
            seconds: dict[str, float] = {}
            for trials in in_rounds(searches, self.waiting):
                yield trials
                seconds |= _seconds([trial for _, trial in trials if trial.outcomes])
            spent = sum(seconds.values())
            seconds_left, pace = seconds_left - spent, spent / (until - done)

    def _with_leaders(self) -> StudyAnalysis:
        """The analysis, once each arm's best setting on validation data has become its winner."""
        analysis, changed = self.analyse(), False
        for runs in (arm for group in analysis.groups for arm in group.arms):
            leader = analysis.contest(runs).leader if self.plan.settings == "best" else runs.winner
            if leader is not None and leader not in runs.winners and runs.info.name not in self.waiting:
                self.choose(self.arms[runs.info.name], self.trials[runs.info.name][leader])
                changed |= leader != runs.winner
        return self.analyse() if changed else analysis

    def _is_open(self, found: Comparison) -> bool:
        """Whether more draws can decide it. They cannot after a failed draw, or while an arm waits."""
        ready = all(len(finished(a.chosen_runs)) and a.info.name not in self.waiting for a in found.arms)
        return found.judgement.verdict == "undecided" and not found.failed and ready

    def _settings(self, arm: ArmRuns, analysis: StudyAnalysis) -> list[Trial]:
        """The winner, and then its rivals."""
        rivals = analysis.contest(arm).rivals if self.plan.settings == "best" else ()
        return [self.trials[arm.info.name][number] for number in (arm.chosen_runs["trial"].iloc[0], *rivals)]

    def _next_look(self, done: int, going: Sequence[Comparison], contested: bool) -> int:
        if contested:
            return next(draws for draws in itertools.chain(EARLY_LOOKS, looks()) if draws > done)
        early = any(abs(_lead_in_tuning(found)) >= _EARLY_LEAD * found.rule.bound for found in going)
        return self.plan.draws or next(n for n in looks() if n > done and (early or n >= FEWEST))


def _lead_in_tuning(found: Comparison) -> float:
    means = [comparable(finished(arm.chosen_runs), arm.score).mean() for arm in found.arms]
    return float(np.dot(means, found.weights))


def _warn_of_edges(arms: Sequence[ArmRuns], analysis: StudyAnalysis) -> None:
    for arm in arms:
        for key in analysis.contest(arm).edges:
            text = f"Before the draws: the best {key} of {arm.info.name} {edge_text(arm, key)}."
            logging.getLogger("cltune").warning(for_terminal(text))


def _seconds(trials: Sequence[Trial]) -> dict[str, float]:
    """Their seconds by training, so that runs which share one are charged once."""
    return {
        Training((run,)).spec.key: sum(seconds for seconds, _ in outcome.costs[trial.reused :])
        for trial in trials
        for run, outcome in zip(trial.runs, trial.outcomes, strict=True)
    }
