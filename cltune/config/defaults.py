"""The defaults that depend on the optimiser, method, data or model.

Each becomes an ordinary setting before a run's key is made, so writing it out changes nothing.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cltune.config.outline import Outline
from cltune.data.benchmark import Benchmark
from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.fast.traits import is_pretrained, traits_of
from cltune.errors import OptionError
from cltune.methods.base import Method
from cltune.methods.per_task.hypernet import Hypernet
from cltune.options import Count, Positive, options_of
from cltune.spec import Component, Order, RunSpec, Split, Train
from cltune.support.coercion import coerce

RATES = {"sgd": Train.lr, "adam": 0.001, "adamw": 0.001}
# The rates of a default search. SGD's usual one is near the most that it bears, so its others lie lower.
_FOR_SGD, _FOR_ADAM = (0.0015625, 0.00625, 0.025, 0.1, 0.4), (0.0000625, 0.00025, 0.001, 0.004, 0.016)
RATE_GRIDS = {"sgd": _FOR_SGD, "adam": _FOR_ADAM, "adamw": _FOR_ADAM}
_HIGHEST_FOR_ADAM = 0.01
# With fewer examples than this, a run gets as many passes as come nearest to so many updates.
_ENOUGH_EXAMPLES, _ENOUGH_UPDATES = 10_000, 450
# An average reaches back over at most this share of a run's updates.
_LONGEST_AVERAGE = 0.1
# Other images may be of digits or letters, whose mirror image is another class or none.
_MAY_BE_FLIPPED = ("fashion-mnist", "cifar10", "cifar100", "cifar10-100", "mini-imagenet", "imagenet-r")
# SGD stalls on inputs that never reach the first, and diverges if their root mean square passes the second.
_LEAST_PEAK, _MOST_SIZE = 0.25, 3.0
# A table of bytes with so many columns holds pixels.
_FEWEST_PIXELS = 64

Chosen = dict[str, Any]  # by the study file's key


def largest_batch(outlines: Iterable[Outline]) -> int:
    """One batch size decides the passes of a whole study, so that no search changes both at once."""
    sizes = []
    for outline in outlines:
        axis = outline.space.get("train.batch_size")
        named = axis.choices() if axis else [outline.settings.get("train.batch_size", Train.batch_size)]
        for size in named:
            with suppress(OptionError):  # which is reported in its turn
                sizes.append(coerce(round(size) if isinstance(size, float) else size, Count, ""))
    return max(sizes, default=Train.batch_size)


def with_optimizer(
    given: Mapping[str, Any],
    method: Method,
    model: Component,
    searched: Collection[str],
    unused: dict[str, str],
) -> dict[str, Any]:
    """The keys of [train], with the method's optimiser and each optimiser's rate where they are left out."""
    adam = method.needs_adam or model.name == "transformers" or model.has_lora
    train = {"optimizer": "adam" if adam else "sgd"} | dict(given)
    unasked = adam and "optimizer" not in given and "train.lr" not in searched
    if unasked and "lr" in given and coerce(given["lr"], Positive, "train.lr") > _HIGHEST_FOR_ADAM:
        unused["train.lr"] = (
            f"is a rate for SGD, and this {'method' if method.needs_adam else 'model'} takes Adam. "
            "Remove it, or set train.optimizer."
        )
        del train["lr"]
    kind = options_of(Train)["optimizer"].annotation
    for prefix in ("", "first_") if "lr" not in train else ():
        if (key := f"{prefix}optimizer") in train:
            train.setdefault(f"{prefix}lr", RATES[coerce(train[key], kind, f"train.{key}")])
    return train


def fitted(
    spec: RunSpec, given: Collection[str], searched: Collection[str], order: Order, batch_size: int
) -> tuple[RunSpec, Chosen]:
    """A spec that has its data, with the keys that are not `given` set to suit it. Then what was chosen."""
    if not spec.built_in:
        return spec, {}
    data, method, train = load_benchmark(spec.data), spec.method.build(), spec.train
    examples = len(make_tasks(data, spec.split, order).train.index)
    wanted = {
        "train.optimizer": train.optimizer,
        "train.lr": train.lr,
        "train.epochs": _passes(spec, method, examples, batch_size),
        "data.normalize": _needs_standardising(spec, data, given),
        "data.flip": not spec.split.augment or spec.data.name in _MAY_BE_FLIPPED,
    }
    suited = method.defaults_for(train.optimizer, train.lr, traits_of(spec.model, data.input_shape).fan_in)
    wanted |= {f"method.{name}": value for name, value in suited.items()}
    wanted |= _for_pretrained(spec, data)
    chosen = {key: value for key, value in wanted.items() if key not in given and value != _usual(spec, key)}
    spec = _with(spec, chosen)
    limited = train.ema_limit and "train.ema" not in searched  # a search shows for itself what is too slow
    if train.ema and limited and train.ema > (slowest := _slowest_average(spec, method, examples)):
        return _with(spec, {"train.ema": slowest}), chosen | {"train.ema": slowest}
    return spec, chosen


def _usual(spec: RunSpec, key: str) -> Any:
    section, _, name = key.partition(".")
    factory = {"train": Train, "data": Split}.get(section) or getattr(spec, section).factory
    return options_of(factory)[name].default


def _batches(spec: RunSpec, examples: int, batch_size: int) -> int:
    """In one pass over all tasks, were they of one size."""
    return spec.split.tasks * math.ceil(examples / spec.split.tasks / batch_size)


def _passes(spec: RunSpec, method: Method, examples: int, batch_size: int) -> int:
    # A schedule that is given in epochs was written for the one.
    timed = any(
        train.steps or train.warmup or train.lr_milestones for train in (spec.train, spec.during(0).train)
    )
    examples = method.examples_in_a_pass(examples)
    if timed or not method.updates_per_batch or examples >= _ENOUGH_EXAMPLES:
        return 1
    return max(round(_ENOUGH_UPDATES / _batches(spec, examples, batch_size)), 1)


def _slowest_average(spec: RunSpec, method: Method, examples: int) -> float:
    train = spec.train
    batches = (train.steps or 0) * spec.split.tasks or train.epochs * _batches(
        spec, examples, train.batch_size
    )
    reach = max(_LONGEST_AVERAGE * batches * method.updates_per_batch, 2)
    return round(1 - float(f"{1 / reach:.2g}"), 12)


def _needs_standardising(spec: RunSpec, data: Benchmark, given: Collection[str]) -> bool:
    if data.frozen or spec.model.integers or "data.scale" in given or "data.raw" in given:
        return False
    return _is_off_scale(data) and not traits_of(spec.model, data.input_shape).normalizes_input


@lru_cache(maxsize=4)
def _is_off_scale(data: Benchmark) -> bool:
    """A table's columns each have a unit of their own. Other inputs are left alone if they can be."""
    x = data.x_train
    if x.dtype == np.uint8:
        return data.tabular and x.shape[1] < _FEWEST_PIXELS
    if data.tabular:
        return True
    sample = np.abs(x[:: max(1, x.size // 2**22)], dtype=np.float64)
    return bool(sample.max() < _LEAST_PEAK or np.square(sample).mean() > _MOST_SIZE**2)


def _for_pretrained(spec: RunSpec, data: Benchmark) -> Chosen:
    wanted: Chosen = {}
    gentle = spec.weighting.build().for_pretrained if spec.train.optimizer == "sgd" else {}
    if gentle and is_pretrained(spec.model, data.input_shape):
        wanted |= {f"weighting.{name}": value for name, value in gentle.items()}
    if spec.model.has_lora and isinstance(spec.method.build(), Hypernet):
        wanted |= {"method.residual": True, "method.scaled": False}
    if spec.model.name == "torchvision" and is_pretrained(spec.model, data.input_shape):
        from cltune.models.vision import side_to_ask_for

        wanted["model.size"] = side_to_ask_for(dict(spec.model.options)["arch"], data.input_shape)
    return wanted


def _with(spec: RunSpec, chosen: Chosen) -> RunSpec:
    for key, value in chosen.items():
        section, _, name = key.partition(".")
        field = "split" if section == "data" else section
        part = getattr(spec, field)
        is_option = isinstance(part, Component)
        change = (
            {"options": tuple((dict(part.options) | {name: value}).items())} if is_option else {name: value}
        )
        changed: dict[str, Any] = {field: replace(part, **change)}
        spec = replace(spec, **changed)
    return spec
