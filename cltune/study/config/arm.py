"""One contender, with every configuration that it may try checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cltune.engine.keys import lambda_keys
from cltune.errors import OptionError
from cltune.results import ArmInfo
from cltune.spec import RunSpec, digest
from cltune.study.config.data_fit import with_data
from cltune.study.config.layers import overlaid
from cltune.study.config.outline import Outline, Repeats
from cltune.study.config.settings import Reader
from cltune.study.config.space import Axis, Search, combinations

_FIXED_FOR_A_RUN = ("train.ema", "train.precision", "train.eval_every")


@dataclass(frozen=True)
class Point:
    """params: the searched keys that have an effect on it, with their checked values."""

    params: dict[str, Any]
    spec: RunSpec


@dataclass(frozen=True)
class Arm:
    """unused: the keys, searched or not, that have no effect on any of its configurations."""

    name: str
    outline: Outline
    reader: Reader
    space: dict[str, Axis]
    search: Search
    unused: dict[str, str]

    def point(self, values: Mapping[str, Any], tuning: bool = False) -> Point:
        """With `tuning`, on the benchmark that "transfer" tunes on."""
        outline = self.outline
        settings = outline.settings | dict(values)
        if tuning:
            settings = overlaid(settings, outline.tune_on)
        configuration = self.reader.configure(settings)
        for key in outline.tune_on.keys() & configuration.unused.keys() if tuning else ():
            raise OptionError(key.replace("data.", "search.tune_on."), configuration.unused[key])
        confirming = outline.confirm.orders if outline.confirm and not tuning else ()
        spec = with_data(configuration.spec, outline.repeats.orders + confirming)
        resolved = {key.lower(): value for key, value in spec.settings().items()}
        return Point({key: resolved[key] for key in values if key not in configuration.unused}, spec)

    @cached_property
    def grid(self) -> list[Point]:
        """The distinct configurations of a grid. For a sampler, the corners of its space."""
        points: dict[str, Point] = {}
        for values in combinations(self.space, self.search):
            point = self.point(values)
            points.setdefault(point.spec.key, point)
        return list(points.values())

    @cached_property
    def default(self) -> RunSpec:
        """With each searched key at its value in the file, or else at the method's default."""
        try:
            return self.point({}).spec
        except OptionError:  # the space supplies something that has no default, such as the method
            return self.grid[0].spec

    def values(self, key: str) -> list[Any]:
        """The checked values of a searched key; for a range, its ends."""
        found = {repr(point.params[key]): point.params[key] for point in self.grid if key in point.params}
        return list(found.values())

    def runs(self, spec: RunSpec, repeats: Repeats) -> list[RunSpec]:
        return [replace(spec, seed=seed, order=order) for order in repeats.orders for seed in repeats.seeds]

    def info(self, study: str) -> ArmInfo:
        space: dict[str, Any] = {}
        for key, axis in self.space.items():
            space[key] = self.values(key)
            if axis.range and not axis.size:
                span = axis.range
                space[key] = {"low": span.low, "high": span.high, "log": span.log, "integer": axis.integer}
        search = self.search
        settings = self.default.settings()
        return ArmInfo(
            self.name,
            settings,
            space,
            search.sampler,
            search.protocol,
            search.objective,
            self.optuna_study(study),
        )

    def optuna_study(self, study: str) -> str:
        return f"{study}/{self.name}"

    def identity(self) -> str:
        """Changes when its trials are no longer comparable with earlier ones. A wider space keeps it."""
        defaults = {
            key: value for key, value in self.default.settings().items() if key.lower() not in self.space
        }
        parts = (self.default.model, self.default.method, self.default.weighting)
        fixed = {
            k: v
            for k, v in defaults.items()
            if not k.startswith("data.") or hasattr(self.default.split, k[5:])
        }
        search = vars(self.search) | {"trials": None, "minutes": None}
        tuning = self.point(self.grid[0].params, tuning=True).spec.key if self.outline.tune_on else None
        repeats = [sorted(map(str, axis)) for axis in vars(self.outline.repeats).values()]
        code = [part.identity() for part in parts]
        return digest([fixed, self.default.fingerprint, code, sorted(self.space), search, tuning, repeats])

    def plan(self) -> str:
        """Equal for two arms that would train the same runs and make the same choices."""
        outline = self.outline
        ranges = {key: axis.range for key, axis in sorted(self.space.items()) if not axis.size}
        repeats = [
            part and (sorted(part.seeds), sorted(map(str, part.orders)))
            for part in (outline.repeats, outline.confirm)
        ]
        keys = sorted(point.spec.key for point in self.grid)
        return repr([keys, ranges, self.search, outline.tune_on, repeats, outline.fwt, outline.keep_models])

    def check(self) -> None:
        """Builds all that can be built now, so that nothing is refused once training has begun."""
        search = self.search
        for key, axis in self.space.items():
            for value in axis.inner_values():
                self.point(next(point.params for point in self.grid if key in point.params) | {key: value})
        for point in self.grid:
            spec = point.spec
            if {"step_wca", "stability_gap"} & set(search.objective) and not spec.train.eval_every:
                raise OptionError("search.objective", "this score needs train.eval_every.")
            if (
                self.outline.tune_on
                and self.point(point.params, tuning=True).spec.fingerprint == spec.fingerprint
            ):
                raise OptionError("search.tune_on", "must name other data than [data] does.")
            seen = search.k if search.protocol == "first-k" else spec.split.tasks
            if seen < 2 and not set(search.objective) <= {"faa", "aaa", "wca", "seconds", "steps"}:
                raise OptionError("search.objective", "this score needs two tasks or more.")
            if search.protocol == "first-k":
                _check_first_k(spec, point.params, search.k)
        for key in self.space:
            if search.protocol == "transfer" and key in self.outline.tune_on:
                raise OptionError(f"search.space.{key}", "is also set by search.tune_on.")
            if search.protocol == "per-task" and (
                not key.startswith(("lambda.", "train.")) or key in _FIXED_FOR_A_RUN
            ):
                raise OptionError(
                    f"search.space.{key}", 'cannot change between tasks, as "per-task" would need.'
                )


def _check_first_k(spec: RunSpec, params: Mapping[str, Any], k: int) -> None:
    if k >= spec.split.tasks:
        raise OptionError("search.k", f"must be below data.tasks, {spec.split.tasks}.")
    weighted = {key for task in range(k) for key in lambda_keys(spec, task)}
    for key in params:
        idle_weighting = not weighted and (key.startswith("weighting.") or key == "train.ema")
        if idle_weighting or (key.startswith("lambda.") and key not in weighted):
            raise OptionError("search.k", f"{key} does nothing in the first {k} task(s). Raise search.k.")
