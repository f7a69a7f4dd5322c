"""Turns the flat settings of one configuration into a checked run spec."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from cltune import registry
from cltune.data.benchmark import Benchmark
from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.traits import traits_of
from cltune.errors import CltuneError, OptionError, suggest
from cltune.methods.base import Method
from cltune.options import NonNegative, accepts, coerce, options_of, resolve
from cltune.plugins import Plugin, describe, find_plugin
from cltune.spec import Component, Order, Pairs, RunSpec, Split, Train
from cltune.weighting import Weighting

_DEFAULT_NAMES = {"model": "mlp", "weighting": "fixed"}
_ALIASES = {"der++": "derpp", "hypernet": "hnet"}
MAX_TASKS = 1000


@dataclass(frozen=True)
class Configuration:
    """spec: with no seed, order or fingerprint yet. unused: keys that have no effect on it, and why."""

    spec: RunSpec
    unused: dict[str, str]


@dataclass
class Reader:
    """Reads configurations for one study, with paths starting from `folder`."""

    folder: Path
    _plugins: dict[str, Plugin] = field(default_factory=dict)

    def configure(self, settings: Mapping[str, Any]) -> Configuration:
        sections: dict[str, dict[str, Any]] = {name: {} for name in (*registry.BUILT_IN, "train", "lambda")}
        for key, value in settings.items():
            section, _, name = key.partition(".")
            sections[section][name] = value
        unused: dict[str, str] = {}
        own = {name: sections["data"].pop(name) for name in options_of(Split) if name in sections["data"]}
        split = Split(**resolve(Split, own, "data", self.folder))
        if split.tasks > MAX_TASKS:
            raise OptionError("data.tasks", f"{split.tasks:,} is more than the limit of {MAX_TASKS:,}.")
        train = Train(**self.options(Train, sections["train"], "train", "[train]", unused))
        parts = {kind: self._component(kind, sections[kind], unused) for kind in registry.BUILT_IN}
        method, weighting = _built(parts["method"], Method), _built(parts["weighting"], Weighting)
        lambdas = _lambdas(method, parts["method"].name, split.tasks, sections["lambda"], unused)
        spec = RunSpec(
            parts["data"], "", split, parts["model"], parts["method"], parts["weighting"], train, lambdas
        )
        _check_combination(spec, method, weighting, unused)
        return Configuration(spec, unused)

    def options(
        self,
        factory: Callable[..., Any],
        given: Mapping[str, Any],
        section: str,
        owner: str,
        unused: dict[str, str],
    ) -> dict[str, Any]:
        """The resolved options. Those that would be ignored go to `unused`, and stay at their defaults."""
        spelling = {name.lower(): name for name in options_of(factory)}
        taken = {
            spelling.get(k, k): value for k, value in given.items() if accepts(factory, spelling.get(k, k))
        }
        for name in given.keys() - {name.lower() for name in taken}:
            known = [*spelling, *(options_of(Split) if section == "data" else ())]
            unused[f"{section}.{name}"] = f"{owner} has no such key. {suggest(name, known)}"
        resolved = resolve(factory, taken, section, self.folder)
        if hasattr(factory, "ignored"):
            ignored = _guarded(f"{section}.name", lambda: factory(**resolved).ignored())
            unused |= {
                f"{section}.{k}": f"would be ignored: {why}" for k, why in ignored.items() if k in taken
            }
            resolved = resolve(
                factory, {k: v for k, v in taken.items() if k not in ignored}, section, self.folder
            )
        for name in [name for name, value in resolved.items() if not _is_plain(value)]:
            if name in taken:
                raise OptionError(
                    f"{section}.{name}", "must be a number, text, true, false or a list of these."
                )
            del resolved[name]  # a default such as a class: the plug-in's source stands for it
        return resolved

    def _component(self, kind: str, given: dict[str, Any], unused: dict[str, str]) -> Component:
        key, known = f"{kind}.name", registry.BUILT_IN[kind]
        if (name := given.pop("name", _DEFAULT_NAMES.get(kind))) is None:
            raise OptionError(key, f"is required. {suggest('', known)}")
        name = coerce(name, str, key).strip()
        if ":" in name:
            if name not in self._plugins:
                self._plugins[name] = find_plugin(name, self.folder, key)
            component = Component(kind, name, (), self._plugins[name])
        else:
            wanted = _letters(_ALIASES.get(name.lower(), name))
            if not (matches := [other for other in known if _letters(other) == wanted]):
                raise OptionError(key, f"there is no {kind} {name!r}. {suggest(name, known)}")
            component = Component(kind, matches[0])
        options = self.options(component.factory, given, kind, f"the {kind} {component.name}", unused)
        return replace(component, options=tuple(sorted(options.items())))


def with_data(spec: RunSpec, orders: tuple[Order, ...]) -> RunSpec:
    """Loads the data, checks that tasks, model and method fit it, and fills in its fingerprint."""
    benchmark = _guarded("data.name", lambda: load_benchmark(spec.data))
    _check_orders(spec.data, spec.split, orders)
    shape = benchmark.input_shape
    traits = _guarded("model.name", lambda: traits_of(spec.model, shape), f"on inputs of shape {shape}, ")
    if traits.normalizes_input and spec.split.normalize:
        raise OptionError(
            "data.normalize", "this pretrained model normalises its input itself. Set it to false."
        )
    if getattr(spec.method.factory, "needs_images", False) and (len(shape) != 3 or shape[0] not in (1, 3)):
        raise OptionError(
            "method.name", f"{spec.method.name} needs grey or RGB images, not inputs of shape {shape}."
        )
    if getattr(spec.method.factory, "needs_images", False) and not _within_unit_range(benchmark):
        raise OptionError(
            "method.name", f"{spec.method.name} needs pixels from 0 to 1. Leave scaling to data.normalize."
        )
    return replace(spec, fingerprint=benchmark.fingerprint)


@cache
def _within_unit_range(benchmark: Benchmark) -> bool:
    x = benchmark.x_train
    return x.dtype.kind == "u" or (x.min() >= 0 and x.max() <= 1)


@cache
def _check_orders(data: Component, split: Split, orders: tuple[Order, ...]) -> None:
    for order in orders:
        make_tasks(load_benchmark(data), split, order)


def _lambdas(
    method: Method, name: str, tasks: int, given: Mapping[str, Any], unused: dict[str, str]
) -> Pairs:
    by_task = _guarded("method.name", lambda: [dict(method.terms(task)) for task in range(tasks)])
    defaults: dict[str, float] = {}
    for terms in by_task:
        defaults = defaults | (terms if len(terms) > 1 else {})
    if odd := [term for terms in by_task for term in terms if not re.fullmatch(r"[a-z0-9_-]+", term)]:
        raise OptionError(
            "method.name", f"name the term {odd[0]!r} with lower-case letters, digits, _ and - only."
        )
    for term in given.keys() - defaults.keys():
        reason = (
            f"no loss term {term!r}. {suggest(term, defaults)}"
            if defaults
            else "one loss term, which is not weighted."
        )
        unused[f"lambda.{term}"] = f"over {tasks} tasks the method {name} has {reason}"
    lambdas = {
        term: coerce(given.get(term, value), NonNegative, f"lambda.{term}")
        for term, value in defaults.items()
    }
    if lambdas and not next(iter(lambdas.values())):
        raise OptionError(
            f"lambda.{next(iter(lambdas))}", "must be greater than 0, or no new task is learned."
        )
    return tuple(lambdas.items())


def _check_combination(spec: RunSpec, method: Method, weighting: Weighting, unused: dict[str, str]) -> None:
    name = spec.method.name
    if method.needs_task_identity and spec.split.scenario != "task":
        raise OptionError(
            "data.scenario", f'{name} must be told the task at test time. Set data.scenario = "task".'
        )
    if spec.train.ema and method.no_ema:
        raise OptionError("train.ema", f"{name} cannot have an EMA: {method.no_ema}")
    if spec.train.ema and spec.split.tasks == 1:
        raise OptionError("train.ema", "would be ignored: the average starts when the first task ends.")
    if not spec.lambdas:
        reason = f"over {spec.split.tasks} tasks {name} has one loss term, so there is nothing to weigh."
        if spec.weighting.name != "fixed":
            raise OptionError("weighting.name", f'{reason} Use "fixed".')
        unused |= {f"weighting.{option}": reason for option, _ in spec.weighting.options}
    _guarded("weighting.name", lambda: weighting.check(dict(spec.lambdas)))


def _built(component: Component, base: type) -> Any:
    key = f"{component.kind}.name"
    if not isinstance(built := _guarded(key, component.build), base):
        raise OptionError(key, f"{component.name} must be a subclass of {base.__module__}.{base.__name__}.")
    return built


def _guarded(key: str, call: Callable[[], Any], context: str = "") -> Any:
    """An error in the user's code is bad input here, where nothing has been trained yet."""
    try:
        return call()
    except CltuneError:
        raise
    except Exception as error:
        raise OptionError(key, f"{context}it raised {describe(error)}") from error


def _letters(name: str) -> str:
    return re.sub(r"[-_+/ ]", "", name.lower())


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | Path)
