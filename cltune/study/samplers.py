"""Chooses configurations with one of Optuna's samplers and pruners, or the user's.

A sampler's state is not in a stored study: reopened on one, a seeded sampler draws its first point again.
So every start takes it through the search from the beginning, in memory, with stored runs answering at
once. That makes a resumed search the uninterrupted one.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState, create_trial

from cltune.config.arm import Arm, Point
from cltune.config.outline import MAX_CONFIGURATIONS
from cltune.config.searchers import pruner_of, sampler_of
from cltune.config.space import Axis, grid_size
from cltune.engine.devices import on_one_core
from cltune.plugins.guard import guarded
from cltune.results.records import Outcome
from cltune.results.scores import COLUMNS, directions
from cltune.results.stages import Label
from cltune.spec import RunSpec
from cltune.study.optuna_trials import as_choice, distributions, parameters
from cltune.study.racing import race
from cltune.study.trial import Rounds, Trial
from cltune.support.notices import notice
from cltune.support.quiet import quiet_optuna

# A sampler that only repeats itself this often has run out of new points.
_REPEATS_BEFORE_GIVING_UP = 100
_REHEARSED = 12  # trials, which is past the random start of most samplers


def explore(arm: Arm, runs_of: Callable[[Point], list[RunSpec]], stage: Label | None) -> Rounds[list[Trial]]:
    """Runs the arm's search. Returns the trials that went the whole way."""
    search = arm.search
    if search.sampler == "race":
        return (yield from race(arm, runs_of, stage))
    if search.gridded and not search.prune:
        trials = [Trial(stage, point.params, runs_of(point)) for point in arm.grid]
        yield trials
        return trials
    # The pruner has a study of its own, in which a diverged trial sets no bar: on its way to collapse, a
    # run can look the best of all.
    study = _Search(arm, "search.sampler", sampler=sampler_of(arm))
    judged = _Search(arm, "search.prune", pruner=pruner_of(arm)) if search.prune else None
    budget = len(arm.grid) if search.gridded else search.trials or MAX_CONFIGURATIONS
    if all(axis.size for axis in arm.space.values()):
        budget = min(budget, grid_size(arm.space))
    tried: dict[str, Trial] = {}
    proposals = _proposals(arm, study, tried)
    seconds, finished = 0.0, []
    while len(tried) < budget and seconds < 60 * (search.minutes or float("inf")):
        size = min(search.batch if search.sequential else budget, budget - len(tried))
        batch = {}
        for handle, point in itertools.islice(proposals, size):
            tried[point.spec.key] = Trial(stage, point.params, runs_of(point))
            batch[tried[point.spec.key]] = handle
        if not batch:
            break
        watched = {trial: judged.begin(trial) for trial in batch} if judged else {}
        pruned = yield from _prune(arm, watched, batch)
        yield list(batch)
        for trial, handle in batch.items():
            study.end(handle, trial, trial in pruned)
            if judged:
                judged.end(watched[trial], trial, trial in pruned, failed=trial.diverged)
            seconds += sum(outcome.scores.get("seconds", 0.0) for outcome in trial.outcomes)
            finished += [] if trial in pruned else [trial]
        latest = list(itertools.islice(reversed(tried.values()), 10))
        if search.minutes and len(latest) == 10 and all(trial.failed for trial in latest):
            break  # failures cost no time, so they would never use up the budget
    return finished


class _Search(optuna.Study):
    """A study in memory. key: what to blame for an error in the user's code."""

    def __init__(self, arm: Arm, key: str, sampler: Any = None, pruner: Any = None) -> None:
        self._objectives, self._space, self._key = arm.search.objective, distributions(arm), key
        self.stopped = False
        storage = InMemoryStorage()  # Hyperband draws by the study's name, which is therefore always the same
        optuna.create_study(storage=storage, study_name="search", directions=directions(self._objectives))
        super().__init__("search", storage, sampler or optuna.samplers.RandomSampler(), pruner)

    def stop(self) -> None:
        """A sampler says so when it has tried everything. Optuna allows that only inside `optimize`."""
        self.stopped = True

    def propose(self, space: dict[str, BaseDistribution]) -> optuna.Trial:
        def checked() -> optuna.Trial:
            with (
                warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning),
                on_one_core(),  # "gp" uses torch
            ):
                handle = self.ask(space)
            create_trial(state=TrialState.RUNNING, params=handle.params, distributions=space)  # is it inside?
            return handle

        return guarded(self._key, checked)

    def begin(self, trial: Trial) -> optuna.Trial:
        self.add_trial(create_trial(state=TrialState.WAITING, **parameters(trial.params, self._space)))
        return self.ask()

    def end(self, handle: optuna.Trial, trial: Trial, pruned: bool, failed: bool = False) -> None:
        if pruned or failed or trial.failed:
            tell = partial(self.tell, handle, state=TrialState.PRUNED if pruned else TrialState.FAIL)
        else:
            tell = partial(self.tell, handle, [trial.value(objective) for objective in self._objectives])
        guarded(self._key, tell)


def _proposals(arm: Arm, study: _Search, tried: dict[str, Trial]) -> Iterator[tuple[optuna.Trial, Point]]:
    """Points not yet in `tried`. A repeated one is answered with its known result, and costs no trial."""
    if arm.search.gridded:
        yield from ((study.ask(), point) for point in arm.grid)
        return
    space = {key: _distribution(axis) for key, axis in arm.space.items()}
    repeats = 0
    while repeats < _REPEATS_BEFORE_GIVING_UP and not study.stopped:
        handle = study.propose(space)
        point = arm.point(
            {key: _value(arm.space[key], space[key], drawn) for key, drawn in handle.params.items()}
        )
        if known := tried.get(point.spec.key):
            repeats += 1
            study.end(handle, known, pruned=known.stage == "pruned" or not known.outcomes)
        else:
            repeats = 0
            yield handle, point


def _distribution(axis: Axis) -> BaseDistribution:
    if not (span := axis.range) or axis.size:
        choices = [value if isinstance(value, int | float) else as_choice(value) for value in axis.choices()]
        # Optuna cannot tell equal choices apart, such as two points that round to one whole number.
        return CategoricalDistribution(choices if len(set(choices)) == len(choices) else range(len(choices)))
    if axis.integer:
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)


def _value(axis: Axis, distribution: BaseDistribution, drawn: Any) -> Any:
    return axis.choices()[int(distribution.to_internal_repr(drawn))] if axis.size else drawn


def _prune(
    arm: Arm, watched: dict[Trial, optuna.Trial], sampled: dict[Trial, optuna.Trial]
) -> Rounds[set[Trial]]:
    """Trains a task at a time, and cuts the pruned trials' runs short. λ does nothing before the second."""
    pruned: set[Trial] = set()
    for tasks in itertools.count(2):
        stops = {
            trial: Trial(None, trial.params, [replace(run, until=tasks) for run in trial.runs], part_of=trial)
            for trial in watched
            if trial not in pruned and tasks < trial.runs[0].tasks
        }
        if not stops:
            break
        yield list(stops.values())
        for trial, stop in stops.items():
            if stop.failed:
                continue
            for handle in (sampled[trial], watched[trial]):
                handle.report(stop.value(arm.search.objective[0]), tasks)
            if guarded("search.prune", watched[trial].should_prune):
                pruned.add(trial)
                trial.runs, trial.stage = stop.runs, "pruned" if trial.stage == "search" else trial.stage
    return pruned


def rehearse_search(arm: Arm) -> None:
    """Tries the user's sampler and pruner on made-up scores, and warns of a search that may not repeat."""
    consequence = "A search that is resumed or extended may then take another path, and train all of it."
    with quiet_optuna():
        differs = arm.searchers and arm.space and _rehearsed(arm) != _rehearsed(arm)
    if differs:
        notice(
            f"{' or '.join(arm.searchers)}: given the same scores twice, it chose differently. {consequence} "
            "Give it a seed. A class or function with a `seed` argument is given search.seed."
        )
    if arm.search.sampler == "gp" and arm.space:
        notice(f'search.sampler: "gp" can round differently on another machine. {consequence}')


def _rehearsed(arm: Arm) -> list[str]:
    short = replace(arm, search=replace(arm.search, trials=min(arm.search.trials or _REHEARSED, _REHEARSED)))
    keys, ended = [], 0
    for trials in explore(short, lambda point: [point.spec], "search"):
        for trial in trials:
            keys.append(trial.runs[0].key)
            score = int(keys[-1][:4], 16) % 100
            trial.outcomes = [
                Outcome("complete", dict.fromkeys(COLUMNS, score) | {"seconds": 0.0}, [], [], {})
            ]
        if (ended := ended + sum(bool(trial.stage) for trial in trials)) >= _REHEARSED:
            break
    return keys
