"""The second stage: trains each winner and its rivals on fresh draws, until the comparisons are decided."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cltune.config.arm import Arm
from cltune.engine.keys import Training
from cltune.report.analysis import StudyAnalysis
from cltune.report.comparisons import Comparison
from cltune.report.escaping import for_terminal
from cltune.report.questions.cost import seconds_per_draw
from cltune.report.questions.setting import edge_text
from cltune.results.arms import ArmRuns
from cltune.results.conditions import name_under
from cltune.results.groups import Group
from cltune.results.plans import EARLY_LOOKS, VerdictPlan
from cltune.results.table import comparable, finished
from cltune.stats.sequential import FEWEST, looks
from cltune.study.plan import in_rounds
from cltune.study.references import Round
from cltune.study.trial import Trial
from cltune.study.winners import Winners

# A smaller lead cannot be called before FEWEST draws, and one large batch stacks better than three.
_EARLY_LEAD = 0.2


def compare(
    winners: Winners,
    plan: VerdictPlan,
    choose: Callable[[Arm, Trial], None],
    tell: Callable[[list[str]], None],
) -> Iterator[Round]:
    """choose: stores an arm's new winner. tell: is given the comparisons that go on."""
    given: Counter[Trial] = Counter()  # the draws that each setting has had, by its trial in tuning
    seconds_left, pace = 60 * (plan.minutes or math.inf), 0.0
    while True:
        analysis = _with_leaders(winners, plan, choose)
        if not (going := _going_on(analysis, winners)):
            return
        tell(list(dict.fromkeys(name_under(found.label, found.group.condition) for found in going)))
        groups = _arms_in(going, analysis)
        settings = {arm: [winners.winner(arm)] for arm in groups}
        for arm, own in settings.items() if plan.settings == "best" else ():
            own += [winners.trial(arm, number) for number in analysis.rivals(arm).carried]
        if not given:
            _warn_of_edges(list(groups), analysis)
        done = min(given[winner] for winner, *_ in settings.values())
        pace = pace or sum(seconds_per_draw(arm) * len(own) for arm, own in settings.items())
        affordable = max(seconds_left / max(pace, 1e-9), 2 - done)
        look = _next_look(plan, done, going, contested=any(own[1:] for own in settings.values()))
        if (until := int(min(look, plan.most_draws, done + affordable))) <= done:
            return
        searches, draws = [], {group: winners.draws(group) for group in set(groups.values())}
        for arm, own in settings.items():
            for setting in (setting for setting in own if given[setting] < until):
                fresh = list(map(draws[groups[arm]].at, range(given[setting], until)))
                searches.append(winners.on(arm, setting, fresh, "verdict"))
                given[setting] = until
        seconds: dict[str, float] = {}
        for trials in in_rounds(searches, winners.waiting):
            yield trials
            seconds |= _seconds([trial for _, trial in trials if trial.outcomes])
        spent = sum(seconds.values())
        seconds_left, pace = seconds_left - spent, spent / (until - done)


def _with_leaders(winners: Winners, plan: VerdictPlan, choose: Callable[[Arm, Trial], None]) -> StudyAnalysis:
    """The analysis, once each arm's best setting on validation data has become its winner."""
    analysis, changed = winners.analyse(), False
    for arm in (arm for group in analysis.groups for arm in group.arms):
        leader = analysis.rivals(arm).leader if plan.settings == "best" else arm.winner
        if leader is not None and leader not in arm.winners and arm.info.name not in winners.waiting:
            choose(winners.arms[arm.info.name], winners.trial(arm, leader))
            changed |= leader != arm.winner
    return winners.analyse() if changed else analysis


def _going_on(analysis: StudyAnalysis, winners: Winners) -> list[Comparison]:
    """The comparisons that need more draws, on any score. A mean needs them in every condition."""
    going = []
    for own in analysis.by_score.values():
        going += [found for found in own.comparisons if _is_open(found, winners)]
        for mean in own.mean_comparisons:
            if _is_open(mean, winners) and all(winners.is_ready(a) for p in mean.parts for a in p.arms):
                going += mean.parts
    return going


def _arms_in(going: Sequence[Comparison], analysis: StudyAnalysis) -> dict[ArmRuns, Group]:
    """Their arms and groups, as the main score's analysis has them, so that each is trained once."""
    groups: dict[ArmRuns, Group] = {}
    for found in going:
        group = analysis.groups[analysis.on(found.group.score).groups.index(found.group)]
        groups |= {group.arms[found.group.arms.index(arm)]: group for arm in found.arms}
    return groups


def _is_open(found: Comparison, winners: Winners) -> bool:
    """Whether more draws can decide it. They cannot after a draw without a score, or while an arm waits."""
    ready = all(map(winners.is_ready, found.arms))
    hopeless = found.failed or found.lacking or found.from_copies
    return found.judgement.verdict == "undecided" and not hopeless and ready


def _next_look(plan: VerdictPlan, done: int, going: Sequence[Comparison], contested: bool) -> int:
    if contested and plan.draws:  # no verdict falls due on the way, and few large rounds stack better
        return max(EARLY_LOOKS[0], 2 * done)
    if contested:
        return next(draws for draws in itertools.chain(EARLY_LOOKS, looks()) if draws > done)
    early = any(abs(_lead_in_tuning(found)) >= _EARLY_LEAD * found.rule.bound for found in going)
    return plan.draws or next(n for n in looks() if n > done and (early or n >= FEWEST))


def _lead_in_tuning(found: Comparison) -> float:
    means = [comparable(finished(arm.chosen_runs), arm.score).mean() for arm in found.arms]
    return float(np.dot(means, found.weights))


def _warn_of_edges(arms: Sequence[ArmRuns], analysis: StudyAnalysis) -> None:
    for arm in arms:
        for key in analysis.rivals(arm).edges:
            advice = edge_text(arm, key, analysis.margin)
            text = f"Before the draws: the best {key} of {arm.info.name} {advice}."
            logging.getLogger("cltune").warning(for_terminal(text))


def _seconds(trials: Sequence[Trial]) -> dict[str, float]:
    """Their seconds by training, so that runs which share one are charged once."""
    return {
        Training((run,)).spec.key: sum(seconds for seconds, _ in outcome.costs[trial.reused :])
        for trial in trials
        for run, outcome in zip(trial.runs, trial.outcomes, strict=True)
    }
