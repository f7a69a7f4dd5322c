"""Chooses configurations with Optuna's samplers and pruner.

The search runs in memory, as a function of its seed and the results. Every start replays it from the
beginning, with stored runs answering at once, so a resumed search is the uninterrupted one.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from cltune.config.arm import Arm, Point
from cltune.config.outline import MAX_CONFIGURATIONS
from cltune.config.space import Axis, Search
from cltune.results.scores import directions
from cltune.results.stages import Label
from cltune.spec import RunSpec
from cltune.study.racing import race
from cltune.study.trial import Rounds, Trial

# A sampler that only repeats itself this often has run out of new points.
_REPEATS_BEFORE_GIVING_UP = 100
_RANDOM_START = 5
_PRUNER = optuna.pruners.MedianPruner(n_startup_trials=3)


def explore(arm: Arm, runs_of: Callable[[Point], list[RunSpec]], stage: Label | None) -> Rounds[list[Trial]]:
    """Runs the arm's search. Returns the trials that went the whole way."""
    search = arm.search
    if search.sampler == "race":
        return (yield from race(arm, runs_of, stage))
    if search.gridded and not search.prune:
        trials = [Trial(stage, point.params, runs_of(point)) for point in arm.grid]
        yield trials
        return trials
    # Only healthy trials set the bar for pruning: on its way to collapse, a run can look the best of all.
    study, healthy = _study(search), _study(search)
    budget = len(arm.grid) if search.gridded else search.trials or MAX_CONFIGURATIONS
    tried: dict[str, Trial] = {}
    proposals = _proposals(arm, study, tried)
    seconds, finished = 0.0, []
    while len(tried) < budget and seconds < 60 * (search.minutes or float("inf")):
        size = min(search.batch if search.sequential else budget, budget - len(tried))
        batch = {}
        for handle, point in itertools.islice(proposals, size):
            batch[handle] = tried[point.spec.key] = Trial(stage, point.params, runs_of(point))
        if not batch:
            break
        pruned = (yield from _prune(batch, search, healthy)) if search.prune else set()
        yield list(batch.values())
        for handle, trial in batch.items():
            told = _tell(study, handle, trial, search, handle in pruned)
            seconds += sum(outcome.scores.get("seconds", 0.0) for outcome in trial.outcomes)
            finished += [] if handle in pruned else [trial]
            if search.prune and not trial.diverged:
                healthy.add_trial(told)
        latest = list(itertools.islice(reversed(tried.values()), 10))
        if search.minutes and len(latest) == 10 and all(trial.failed for trial in latest):
            break  # failures cost no time, so they would never use up the budget
    return finished


def _study(search: Search) -> optuna.Study:
    samplers: dict[str, Callable[[], optuna.samplers.BaseSampler]] = {
        "tpe": lambda: optuna.samplers.TPESampler(seed=search.seed, n_startup_trials=_RANDOM_START),
        "qmc": lambda: optuna.samplers.QMCSampler(
            seed=search.seed, scramble=True, warn_independent_sampling=False
        ),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        sampler = samplers.get(search.sampler, lambda: optuna.samplers.RandomSampler(seed=search.seed))()
    return optuna.create_study(directions=directions(search.objective), sampler=sampler)


def _proposals(
    arm: Arm, study: optuna.Study, tried: dict[str, Trial]
) -> Iterator[tuple[optuna.Trial, Point]]:
    """Points not yet in `tried`. A repeated one is answered with its known result, and costs no trial."""
    if arm.search.gridded:
        yield from ((study.ask(), point) for point in arm.grid)
        return
    distributions = {key: _distribution(axis) for key, axis in arm.space.items()}
    repeats = 0
    while repeats < _REPEATS_BEFORE_GIVING_UP:
        handle = study.ask(distributions)
        point = arm.point({key: _value(arm.space[key], handle.params[key]) for key in arm.space})
        if known := tried.get(point.spec.key):
            repeats += 1
            cut_short = known.stage == "pruned" or not known.outcomes
            _tell(study, handle, known, arm.search, cut_short)
        else:
            repeats = 0
            yield handle, point


def _distribution(axis: Axis) -> BaseDistribution:
    if not (span := axis.range) or axis.size:
        return CategoricalDistribution(range(axis.size or 0))
    if axis.integer:
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)


def _value(axis: Axis, drawn: Any) -> Any:
    return axis.choices()[drawn] if axis.size else drawn


def _prune(batch: dict[optuna.Trial, Trial], search: Search, bar: optuna.Study) -> Rounds[set[optuna.Trial]]:
    """Trains a task at a time, and cuts the pruned trials' runs short. λ does nothing before the second."""
    pruned: set[optuna.Trial] = set()
    curves: dict[optuna.Trial, dict[int, float]] = {handle: {} for handle in batch}
    for tasks in itertools.count(2):
        stops = {
            handle: Trial(None, trial.params, [replace(run, until=tasks) for run in trial.runs])
            for handle, trial in batch.items()
            if handle not in pruned and tasks < trial.runs[0].tasks
        }
        if not stops:
            break
        yield list(stops.values())
        for handle, stop in stops.items():
            if stop.failed:
                continue
            curves[handle][tasks] = stop.value(search.objective[0])
            handle.report(curves[handle][tasks], tasks)
            if _PRUNER.prune(bar, create_trial(state=TrialState.RUNNING, intermediate_values=curves[handle])):
                pruned.add(handle)
                trial = batch[handle]
                trial.runs, trial.stage = stop.runs, "pruned" if trial.stage == "search" else trial.stage
    return pruned


def _tell(
    study: optuna.Study, handle: optuna.Trial, trial: Trial, search: Search, pruned: bool
) -> FrozenTrial:
    if pruned or trial.failed:
        return study.tell(handle, state=TrialState.PRUNED if pruned else TrialState.FAIL)
    return study.tell(handle, [trial.value(objective) for objective in search.objective])
