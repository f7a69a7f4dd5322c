"""Builds an arm's sampler and pruner, anew for each search."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import optuna
from optuna import pruners, samplers

from cltune.config.arm import Arm
from cltune.errors import OptionError
from cltune.plugins.guard import guarded

# Optuna's own defaults suit hundreds of trials and of steps. These suit tens of trials, and a few tasks.
_SAMPLERS: dict[str, Callable[..., samplers.BaseSampler]] = {
    "grid": samplers.RandomSampler,  # which is asked for no key
    "random": samplers.RandomSampler,
    "qmc": partial(samplers.QMCSampler, scramble=True, warn_independent_sampling=False),
    "tpe": partial(samplers.TPESampler, n_startup_trials=5),
    "gp": partial(samplers.GPSampler, n_startup_trials=5),
    "cmaes": partial(samplers.CmaEsSampler, warn_independent_sampling=False),
    "nsga2": partial(samplers.NSGAIISampler, population_size=10),
}


def sampler_of(arm: Arm) -> samplers.BaseSampler:
    return _built(arm, "search.sampler", samplers.BaseSampler, _SAMPLERS.get(arm.search.sampler))


def pruner_of(arm: Arm) -> pruners.BasePruner:
    search = arm.search
    tasks = search.k if search.protocol == "first-k" else arm.default.split.tasks
    named = {
        True: partial(pruners.MedianPruner, n_startup_trials=3),
        "hyperband": partial(pruners.HyperbandPruner, 2, max(tasks, 2), reduction_factor=2),
    }
    return _built(arm, "search.prune", pruners.BasePruner, named.get(search.prune))


def _built(arm: Arm, key: str, kind: type, named: Any) -> Any:
    def build() -> Any:
        factory = named or arm.searchers[key].load()
        seeded = "seed" in inspect.signature(factory).parameters
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return factory(seed=arm.search.seed) if seeded else factory()

    if not isinstance(built := guarded(key, build), kind):
        raise OptionError(key, f"must give one of Optuna's {kind.__name__}s, and not {type(built).__name__}.")
    return built
