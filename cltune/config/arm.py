"""One contender, with every configuration that it may try checked."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

from cltune.config.data_fit import with_data
from cltune.config.defaults import Chosen, fitted
from cltune.config.layers import overlaid
from cltune.config.outline import Outline
from cltune.config.settings import Reader
from cltune.config.space import combinations
from cltune.config.trainer import takes_orders
from cltune.engine.keys import lambda_keys
from cltune.errors import OptionError
from cltune.plugins.plugin import Plugin
from cltune.results.conditions import Condition, contender_of
from cltune.results.scores import SCORES, TASK_GIVEN
from cltune.spec import RunSpec, digest

_FIXED_FOR_A_RUN = ("train.ema", "train.precision", "train.eval_every", "train.eval_ahead")


@dataclass(frozen=True)
class Point:
    """One configuration. params: the searched keys that have an effect on it, with their checked values.

    chosen: the settings that cltune chose to suit the rest, where they are not the usual defaults.
    """

    params: dict[str, Any]
    spec: RunSpec
    chosen: Chosen


@dataclass(frozen=True)
class Arm(Outline):
    """An outline whose space is settled. `unused` now has every key without effect on any configuration.

    name: no other arm of the study has it, as it includes the condition.
    """

    name: str
    condition: Condition
    reader: Reader

    @property
    def contender(self) -> str:
        """Its name in the study file."""
        return contender_of(self.name, self.condition)

    def point(self, values: Mapping[str, Any], tuning: bool = False) -> Point:
        """The configuration with these values. With `tuning`, on the benchmark that "transfer" tunes on."""
        settings = self.settings | dict(values)
        if tuning:
            settings = overlaid(settings, self.tune_on)
        configuration = self.reader.configure(settings, self.space)
        if tuning and (key := min(self.tune_on.keys() & configuration.unused.keys(), default="")):
            raise OptionError(key.replace("data.", "search.tune_on."), configuration.unused[key])
        confirming = self.confirm.orders if self.confirm and not tuning else ()
        spec = with_data(configuration.spec, self.repeats.orders + confirming)
        given = settings.keys() - configuration.unused.keys()
        spec, chosen = fitted(spec, given, self.space, self.repeats.orders[0], self.reader.batch_size)
        resolved = spec.values()
        return Point({key: resolved[key] for key in values if key not in configuration.unused}, spec, chosen)

    @cached_property
    def grid(self) -> list[Point]:
        """The distinct configurations of a grid. For a sampler, the corners of its space."""
        points: dict[str, Point] = {}
        for values in combinations(self.space, self.search):
            point = self.point(values)
            points.setdefault(point.spec.key, point)
        return list(points.values())

    @cached_property
    def required(self) -> dict[str, Any]:
        """The searched keys that have no usable default, such as a method's name, at their first values."""
        first, given = self.grid[0].params, dict[str, Any]()
        while given != first:
            try:
                self.point(given)
                break
            except OptionError as error:
                given = given | {error.key: first[error.key]} if error.key in first.keys() - given else first
        return given

    @cached_property
    def default(self) -> RunSpec:
        """The spec with each other searched key at its value in the file, or else at its default."""
        return self.point(self.required).spec

    @cached_property
    def chosen(self) -> dict[str, list[Any]]:
        """What cltune chose, with every value that it takes in the search."""
        keys = dict.fromkeys(key for point in self.grid for key in point.chosen if key not in self.space)

        def value(point: Point, key: str) -> Any:
            return point.chosen[key] if key in point.chosen else point.spec.values().get(key)

        return {key: list(dict.fromkeys(value(point, key) for point in self.grid)) for key in keys}

    def values(self, key: str) -> list[Any]:
        """The checked values of a searched key; for a range, its ends."""
        found = {repr(point.params[key]): point.params[key] for point in self.grid if key in point.params}
        return list(found.values())

    @property
    def searchers(self) -> dict[str, Plugin]:
        """By key, the user's own sampler and pruner."""
        find, folder = self.reader.code.plugin, self.reader.folder
        return {key: find(name, folder, key) for key, name in self.search.plugins.items()}

    @property
    def ignores_orders(self) -> bool:
        return not takes_orders(self.default)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for two arms that would train the same runs and make the same choices."""
        keys = [self.point(self.grid[0].params, tuning=True).spec.key, *(p.spec.key for p in self.grid)]
        if self.search.sampler == "grid" and not self.search.prune:  # where their order decides nothing
            keys = sorted(set(keys if self.tune_on else keys[1:]))
        ranges = {
            key: astuple(axis.range) for key, axis in self.space.items() if axis.range and not axis.size
        }
        listing = list if self.margin else sorted  # a race takes them in their order
        draws = [listing(map(str, repeats.draws)) for repeats in (self.repeats, self.confirm) if repeats]
        code = {key: plugin.identity for key, plugin in self.searchers.items()}
        search = [code.get(f"search.{key}", value) for key, value in vars(self.search).items()]
        return digest([keys, draws, ranges, search, self.fwt, self.margin])

    def check(self, further_scores: Sequence[str] = ()) -> None:
        """Builds all that can be built now, so that nothing is refused once training has begun."""
        search = self.search
        for plugin in self.searchers.values():
            plugin.load()
        if search.sampler == "cmaes" and self.space and all(axis.size for axis in self.space.values()):
            raise OptionError(
                "search.sampler", '"cmaes" needs a range without `points`. Lists it draws at random.'
            )
        for key, axis in self.space.items():
            for value in axis.inner_values():
                self.point(next(point.params for point in self.grid if key in point.params) | {key: value})
        for point in self.grid:
            spec = point.spec
            if any(SCORES[name].per_step for name in search.objective) and not spec.train.eval_every:
                raise OptionError(
                    "search.objective", "this score needs cltune's trainer, with train.eval_every."
                )
            for name in further_scores if spec.built_in else ():
                _check_score("verdict.scores", name, spec, self.fwt)
            if spec.built_in and TASK_GIVEN in search.objective:
                _check_score("search.objective", TASK_GIVEN, spec, self.fwt)
            if self.tune_on and self.point(point.params, tuning=True).spec.fingerprint == spec.fingerprint:
                raise OptionError("search.tune_on", "must name other data than [data] does.")
            seen = search.k if search.protocol == "first-k" else spec.split.tasks
            if seen < 2 and any(
                SCORES[name].per_step or SCORES[name].kind == "change" for name in search.objective
            ):
                raise OptionError("search.objective", "this score needs two tasks or more.")
            if search.protocol == "first-k":
                _check_first_k(spec, point.params, search.k)
        for key in self.space:
            if search.protocol == "transfer" and key in self.tune_on:
                raise OptionError(f"search.space.{key}", "is also set by search.tune_on.")
            if search.protocol == "per-task" and (
                not key.startswith(("lambda.", "train."))
                or key in _FIXED_FOR_A_RUN
                or key.startswith("train.first_")
            ):
                raise OptionError(
                    f"search.space.{key}", 'cannot change between tasks, as "per-task" would need.'
                )


def _check_score(key: str, name: str, spec: RunSpec, fwt: bool) -> None:
    """Refuses a score that cltune's own trainer would not give this run."""
    score = SCORES[name]
    lacking = {
        "two tasks or more": (score.per_step or score.kind == "change") and spec.split.tasks < 2,
        "fwt = true": name == "fwt" and not fwt,
        "train.eval_ahead = true": name == "fwt_untrained" and not spec.train.eval_ahead,
        "train.eval_every": score.per_step and not spec.train.eval_every,
        'data.scenario = "class"': name == TASK_GIVEN and spec.split.scenario != "class",
    }
    for need in (need for need, lacks in lacking.items() if lacks):
        raise OptionError(key, f"{name} needs {need}, in every arm.")


def _check_first_k(spec: RunSpec, params: Mapping[str, Any], k: int) -> None:
    if k >= spec.split.tasks:
        raise OptionError("search.k", f"must be below data.tasks, {spec.split.tasks}.")
    weighted = {key for task in range(k) for key in lambda_keys(spec, task)}
    for key in params:
        idle_weighting = not weighted and (key.startswith("weighting.") or key == "train.ema")
        if idle_weighting or (key.startswith("lambda.") and key not in weighted):
            raise OptionError("search.k", f"{key} does nothing in the first {k} task(s). Raise search.k.")
