"""Turns the flat settings of one configuration into a checked run spec."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from cltune import registry
from cltune.config.defaults import with_optimizer
from cltune.config.features import feature_keys
from cltune.config.layers import SECTIONS, home_of
from cltune.config.live_modules import check_against_file
from cltune.config.pretrained import settled_options, without_idle_inference
from cltune.config.trainer import read_trainer
from cltune.data.benchmark import MAX_TASKS
from cltune.data.resident import load_benchmark
from cltune.engine.checks.contracts import check_factory, check_weights, checked_terms
from cltune.engine.checks.sizes import check_layers
from cltune.errors import OptionError, suggest
from cltune.methods.base import Method
from cltune.options import Count, NonNegative, accepts, bare, options_of, parameters_of
from cltune.plugins.catalogue import Catalogue
from cltune.plugins.guard import guarded
from cltune.plugins.inputs import Inputs, Reads
from cltune.plugins.plugin import Plugin
from cltune.spec import (
    Component,
    Features,
    InputOptions,
    OutsideSpec,
    Pairs,
    RunSpec,
    Split,
    Train,
)
from cltune.support.coercion import coerce, resolve
from cltune.weighting import Weighting

_DEFAULT_NAMES = {"model": "mlp", "weighting": "fixed"}
_SAME_FOR_ALL_TASKS = {"ema", "precision", "eval_every", "eval_ahead", "ema_limit"}


@dataclass(frozen=True)
class Configuration:
    """A spec with no seed, order or fingerprint yet. unused: keys that have no effect on it, and why."""

    spec: RunSpec
    unused: dict[str, str]


@dataclass
class Reader:
    """Reads configurations for one study, with paths starting from `folder`. batch_size: its largest."""

    folder: Path
    code: Catalogue = field(default_factory=Catalogue)
    batch_size: int = Train.batch_size
    earlier_reads: Callable[[], Iterable[Reads]] = tuple
    _plugins: dict[tuple[str, str], Plugin] = field(default_factory=dict)

    @cached_property
    def unweighted(self) -> Component:
        return self._component("weighting", {}, {})

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.folder, self.earlier_reads)

    def marked(self, spec: RunSpec) -> RunSpec:
        """With the state of the files that its code reads."""
        mark = self.inputs.mark(spec.code)
        return spec if mark == spec.inputs else replace(spec, inputs=mark)

    def configure(self, settings: Mapping[str, Any], searched: Collection[str] = ()) -> Configuration:
        sections: dict[str, dict[str, Any]] = {name: {} for name in SECTIONS}
        for key, value in settings.items():
            section, _, name = key.partition(".")
            sections[section][name] = value
        unused: dict[str, str] = {}
        if sections["trainer"].keys() & {"name", "command"}:
            trainer = read_trainer(sections["trainer"], self.folder, self.code, self.inputs, unused)
            declared = "name" in sections["data"]
            idle = [
                key
                for key in settings
                if not key.startswith(("trainer.", "data.") if declared else "trainer.")
            ]
            unused |= dict.fromkeys(
                idle, "would be ignored: another trainer gets only the keys of [trainer]."
            )
            data, split = self._data(sections["data"], unused) if declared else (None, None)
            return Configuration(self.marked(OutsideSpec.of(trainer, data, split)), unused)
        unused |= {
            f"trainer.{key}": "would be ignored without trainer.name or trainer.command."
            for key in sections["trainer"]
        }
        if "features" in sections["data"] and not sections["model"]:
            sections["model"]["name"] = "linear"
        parts = {
            kind: self._component(kind, sections[kind], unused) for kind in ("method", "weighting", "model")
        }
        parts["data"], split = self._data(sections["data"], unused)
        parts["method"] = without_idle_inference(parts["method"], split, unused)
        method, weighting = (guarded(f"{kind}.name", parts[kind].build) for kind in ("method", "weighting"))
        if (method.no_head_lr or not method.updates_per_batch) and sections["train"].pop("head_lr", None):
            unused["train.head_lr"] = f"would be ignored: {parts['method'].name} trains no head directly."
        given = with_optimizer(sections["train"], method, parts["model"], searched, unused)
        train, first = self._train(given, unused)
        if weighting.sets_lambdas:
            unused |= {f"lambda.{term}": sets_its_own(parts["weighting"]) for term in sections["lambda"]}
            sections["lambda"] = {}
        lambdas = _lambdas(method, parts["method"].name, split.tasks, sections["lambda"], unused)
        spec = RunSpec(
            parts["data"],
            "",
            split,
            parts["model"],
            parts["method"],
            parts["weighting"],
            train,
            lambdas,
            first=first,
        )
        _check_combination(spec, method, weighting, unused)
        if not lambdas:  # the weighting's options do nothing, so they must not tell runs apart
            spec = replace(spec, weighting=self.unweighted)
        return Configuration(self.marked(spec), unused)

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
        for name in [name for name in given if spelling.get(name, name) not in taken]:
            unused[f"{section}.{name}"] = (
                f"{owner} has no such key. {_nearest(name, section, tuple(spelling))}"
            )
        resolved = resolve(factory, taken, section, self.folder)
        if hasattr(factory, "ignored"):
            ignored = guarded(f"{section}.name", lambda: dict(factory(**resolved).ignored()))
            unused |= {
                f"{section}.{k.lower()}": f"would be ignored: {why}"
                for k, why in ignored.items()
                if k in taken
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

    def _plugin(self, kind: str, name: str) -> Plugin:
        if (kind, name) not in self._plugins:
            live = sys.modules.get(name.rpartition(":")[0])
            plugin = self.code.plugin(name, self.folder, key := f"{kind}.name")
            if live:
                check_against_file(live, plugin.attribute)
            guarded(key, lambda: check_factory(kind, name, plugin.load(), _own_keys(kind)))
            self._plugins[kind, name] = plugin
        return self._plugins[kind, name]

    def _train(self, given: dict[str, Any], unused: dict[str, str]) -> tuple[Train, Pairs]:
        """The keys of [train], and the values of `first_KEY`, which hold during the first task."""
        changeable = options_of(Train).keys() - _SAME_FOR_ALL_TASKS
        first = {name: given.pop(f"first_{name}") for name in sorted(changeable) if f"first_{name}" in given}
        idle: dict[str, str] = {}
        idle_at_first: dict[str, str] = {}
        train = self.options(Train, given, "train", "[train]", idle)
        try:
            start = self.options(Train, given | first, "train", "[train]", idle_at_first) if first else train
        except OptionError as error:
            raise OptionError(error.key.replace("train.", "train.first_"), error.cause) from None
        for key, reason in idle_at_first.items():
            if (name := key.removeprefix("train.")) in first:
                unused[f"train.first_{name}"] = reason
        unused |= idle
        return Train(**train), tuple(
            (name, v) for name, v in start.items() if name in first or v != train[name]
        )

    def _data(self, given: dict[str, Any], unused: dict[str, str]) -> tuple[Component, Split]:
        """The source and its split. The source gets the keys that are not cltune's own."""
        of_split, of_inputs, of_features = (
            {name: given.pop(name) for name in options_of(table) if name in given}
            for table in (Split, InputOptions, feature_keys)
        )
        split = _split(of_split)
        for name, needed in (("disjoint", "blurry"), ("flip", "augment")):
            if name in of_split and not getattr(split, needed):
                unused[f"data.{name}"] = f"would be ignored without data.{needed}."
                split = replace(split, **{name: getattr(Split, name)})
        source = self._component("data", given, unused)
        if source.plugin or "input_options" in parameters_of(source.factory):
            source = replace(
                source, input_options=InputOptions(**resolve(InputOptions, of_inputs, "data", self.folder))
            )
        else:
            reason = f"the data {source.name} has no such key. It is for your own data."
            unused |= {f"data.{name}": reason for name in of_inputs}
        if "tasks" not in of_split and (source.plugin or accepts(source.factory, "own_tasks")):
            with suppress(Exception):  # it is reported in its turn, after any mistake in the keys
                split = replace(split, tasks=len(load_benchmark(source).task_names) or split.tasks)
        return self._with_features(source, of_features, unused), split

    def _with_features(self, source: Component, own: dict[str, Any], unused: dict[str, str]) -> Component:
        keys = resolve(feature_keys, own, "data", self.folder)
        if not keys["features"]:
            unused |= {f"data.{k}": "would be ignored without data.features." for k in own if k != "features"}
            return source
        table, size = feature_keys(**keys)
        try:
            if "arch" in table and table["name"].lower() not in ("timm", "torchvision", "transformers"):
                raise OptionError(
                    "", 'must be "timm/NAME", "torchvision/NAME", "transformers/NAME" or "file.py:NAME".'
                )
            model = self._component("model", table, {})
        except OptionError as error:
            raise OptionError("data.features", error.cause) from None
        return replace(source, features=Features(keys["features"], model, size, keys["features_precision"]))

    def _component(self, kind: str, given: dict[str, Any], unused: dict[str, str]) -> Component:
        key, known = f"{kind}.name", registry.BUILT_IN[kind]
        if (name := given.pop("name", _DEFAULT_NAMES.get(kind))) is None:
            raise OptionError(key, f"is required. {suggest('', known)}")
        name = coerce(name, str, key).strip()
        if ":" in name:
            component = Component(kind, name, (), self._plugin(kind, name))
        elif name.lower().endswith(".py"):
            raise OptionError(key, f'name the class or function too, as in "{name}:NAME".')
        else:
            wanted = bare(name.replace("+", "p"))  # or DER++ would be DER
            if not (matches := [other for other in known if bare(other) == wanted]):
                raise OptionError(key, f"there is no {kind} {name!r}. {suggest(name, known)}")
            component = Component(kind, matches[0])
        options = self.options(component.factory, given, kind, f"the {kind} {component.name}", unused)
        if not component.plugin:
            check_layers(kind, options)
        if kind == "model" and component.name in ("timm", "transformers"):
            options = settled_options(component, options, given, self.folder, unused)
        return replace(component, options=tuple(sorted(options.items())))


def sets_its_own(weighting: Component) -> str:
    return f"would be ignored: the weighting {weighting.name} finds the weights itself, and takes no λ."


def _split(given: dict[str, Any]) -> Split:
    sizes = None
    if isinstance(given.get("tasks"), list | tuple):
        sizes = coerce(given["tasks"], tuple[Count, ...], "data.tasks")
        given = given | {"tasks": len(sizes)}
    split = Split(**resolve(Split, given, "data", Path()), task_sizes=sizes)
    if split.tasks > MAX_TASKS:
        raise OptionError("data.tasks", f"{split.tasks:,} is more than the limit of {MAX_TASKS:,}.")
    return split


def _lambdas(
    method: Method, name: str, tasks: int, given: Mapping[str, Any], unused: dict[str, str]
) -> Pairs:
    by_task = [checked_terms(method, task) for task in range(tasks)]
    defaults: dict[str, float] = {}
    for terms in by_task:
        defaults = defaults | (terms if len(terms) > 1 else {})
    for term in [term for term in given if term not in defaults]:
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
    if method.infers_task and spec.split.scenario == "domain":
        raise OptionError("data.scenario", f'{name} needs a head for each task. Use "task" or "class".')
    if method.infers_task and spec.train.head == "growing":
        raise OptionError("train.head", f"would be ignored: {name} trains each task on its own head.")
    if method.needs_task_identity and not method.infers_task and spec.split.scenario != "task":
        raise OptionError(
            "data.scenario", f'{name} must be told the task at test time. Set data.scenario = "task".'
        )
    if spec.train.ema and method.no_ema:
        raise OptionError("train.ema", f"{name} cannot have an EMA: {method.no_ema}")
    if spec.train.eval_every and method.no_eval_every:
        raise OptionError(
            "train.eval_every", f"{name} cannot be scored during a task: {method.no_eval_every}"
        )
    if spec.train.eval_ahead and method.needs_task_identity:
        raise OptionError("train.eval_ahead", f"{name} has no network for a task that it has not met.")
    if spec.train.head == "growing" and spec.split.scenario != "class":
        raise OptionError("train.head", 'would be ignored: it is for data.scenario = "class".')
    if spec.train.ema and spec.split.tasks == 1:
        raise OptionError("train.ema", "would be ignored: the average starts when the first task ends.")
    if not spec.lambdas:
        reason = f"over {spec.split.tasks} tasks {name} has one loss term, so there is nothing to weigh."
        if spec.weighting.name != "fixed":
            raise OptionError("weighting.name", f'{reason} Use "fixed".')
        unused |= {f"weighting.{option}": reason for option, _ in spec.weighting.options}
    guarded("weighting.name", lambda: weighting.check(dict(spec.lambdas)))
    if spec.weighting.plugin:
        check_weights(weighting, [value for _, value in spec.lambdas])


@lru_cache
def _nearest(name: str, section: str, known: tuple[str, ...]) -> str:
    if home := home_of(name):
        return f"Did you mean {home!r}?"
    return suggest(name, (*known, *_own_keys(section)))


def _own_keys(section: str) -> tuple[str, ...]:
    """The keys of a table that are cltune's, whatever component it names."""
    if section == "data":
        return "name", *options_of(Split), *options_of(InputOptions), *options_of(feature_keys)
    return () if section == "train" else ("name",)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | Path)
