"""After tuning: trains each arm's winner on fresh draws, for as long as one of its comparisons is open."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from cltune.analysis.arms import ArmRuns
from cltune.analysis.groups import Group
from cltune.analysis.rows import comparable, finished
from cltune.analysis.stats.comparisons import Comparison
from cltune.analysis.stats.sequential import FEWEST, looks
from cltune.analysis.study import StudyAnalysis
from cltune.engine.keys import Training
from cltune.results.conditions import name_under
from cltune.results.verdict_plan import DRAW_BLOCK, VerdictPlan
from cltune.spec import Order
from cltune.study.config.arm import Arm
from cltune.study.search.plan import in_rounds
from cltune.study.search.protocols import on_draws
from cltune.study.search.trial import Trial

# A smaller lead cannot be called before FEWEST draws, and one large batch stacks better than three.
_EARLY_LEAD = 0.2


def verdict_rounds(
    arms: Sequence[Arm],
    plan: VerdictPlan,
    tuned: Mapping[str, list[Trial]],
    analyse: Callable[[], StudyAnalysis],
    tell_open: Callable[[list[str]], None],
) -> Iterator[list[tuple[Arm, Trial]]]:
    """Like a search it is replayed at every start, and judges only the draws that it has come to."""
    by_name, first = {arm.name: arm for arm in arms}, _first_number(arms)
    done, seconds_left, pace = 0, 60 * (plan.minutes or math.inf), 0.0
    while going := [found for found in analyse().comparisons if _is_open(found, done)]:
        tell_open([name_under(found.label, found.group.condition) for found in going])
        groups = {runs: found.group for found in going for runs in found.arms}
        pace = pace or sum(runs.seconds_per_draw for runs in groups)
        affordable = max(seconds_left / max(pace, 1e-9), 2 - done)
        if (until := int(min(_next_look(done, going), plan.draws, done + affordable))) <= done:
            return
        searches = []
        for runs, group in groups.items():
            draws = _draws(range(first + done, first + until), group, by_name)
            arm = by_name[runs.info.name]
            searches.append((arm, on_draws(arm, _chosen(runs, tuned), draws)))
        seconds: dict[str, float] = {}
        for trials in in_rounds(searches):
            yield trials
            seconds |= _seconds([trial for _, trial in trials])
        spent = sum(seconds.values())
        done, seconds_left, pace = until, seconds_left - spent, spent / (until - done)


def _is_open(found: Comparison, done: int) -> bool:
    """Whether more draws can decide it. They cannot after a failed run, as draws count in their order."""
    tuned = not any(finished(arm.chosen_runs).empty for arm in found.arms)
    return tuned and found.judgement.verdict == "undecided" and found.judgement.runs == done


def _lead_in_tuning(found: Comparison) -> float:
    means = [comparable(finished(arm.chosen_runs), arm.score).mean() for arm in found.arms]
    return float(np.dot(means, found.weights))


def _next_look(done: int, going: Sequence[Comparison]) -> int:
    early = any(abs(_lead_in_tuning(found)) >= _EARLY_LEAD * found.rule.bound for found in going)
    return next(draws for draws in looks() if draws > done and (early or draws >= FEWEST))


def _first_number(arms: Sequence[Arm]) -> int:
    used = (part for arm in arms for part in (arm.repeats, arm.confirm) if part)
    taken = {n // DRAW_BLOCK for part in used for n in (*part.seeds, *part.orders) if isinstance(n, int)}
    return DRAW_BLOCK * next(block for block in itertools.count(1) if block not in taken)


def _draws(numbers: range, group: Group, arms: Mapping[str, Arm]) -> list[tuple[int, Order]]:
    """Where the file fixes the orders, the draws take those in turn."""
    members = [arms[runs.info.name] for runs in group.arms]
    if any(arm.ignores_orders for arm in members):
        return [(number, "natural") for number in numbers]
    if not all(arm.fixed_orders for arm in members):
        return [(number, number) for number in numbers]
    orders = sorted({order for arm in members for order in arm.repeats.orders}, key=str)
    return [(number, orders[number % DRAW_BLOCK % len(orders)]) for number in numbers]


def _chosen(runs: ArmRuns, tuned: Mapping[str, list[Trial]]) -> Trial:
    return tuned[runs.info.name][runs.chosen_runs["trial"].iloc[0]]


def _seconds(trials: Sequence[Trial]) -> dict[str, float]:
    """By training, so that runs which share one are charged once."""
    return {
        Training((run,)).spec.key: sum(seconds for seconds, _ in outcome.costs[trial.reused :])
        for trial in trials
        for run, outcome in zip(trial.runs, trial.outcomes, strict=True)
    }
