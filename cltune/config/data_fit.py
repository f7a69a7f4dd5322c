"""Checks a configuration against its data."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from cltune.data.benchmark import Benchmark
from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.data.text import text_encoder
from cltune.engine.checks.contracts import check_first_loss
from cltune.engine.checks.rehearsal import stand_in
from cltune.engine.checks.sizes import bounded_traits, check_extension, check_hypernet_size
from cltune.engine.fast.traits import Traits
from cltune.engine.task_inference import check_heads
from cltune.errors import OptionError
from cltune.plugins.guard import guarded
from cltune.spec import Component, Order, RunSpec, Split, order_text
from cltune.support.downloads import may_download
from cltune.support.notices import notice


def infers_task(spec: RunSpec) -> bool:
    return spec.split.scenario == "class" and getattr(spec.method.factory, "infers_task", False)


def with_data(spec: RunSpec, orders: tuple[Order, ...]) -> RunSpec:
    """Loads the data, checks that tasks, model and method fit it, and fills in its fingerprint."""
    if not spec.has_data:  # another trainer, which need not say what it trains on
        return spec
    benchmark = guarded("data.name", lambda: load_benchmark(spec.data))
    if may_download.get():  # `plan` has a place of its own for them
        for warning in benchmark.warnings:
            notice(warning)
    if spec.model.plugin and benchmark.stored and not benchmark.frozen:
        spec = _as_the_model_takes_it(spec, benchmark)
        benchmark = guarded("data.name", lambda: load_benchmark(spec.data))
    if spec.built_in and (checkpoint := text_encoder(spec.model, benchmark)):
        data = replace(spec.data, tokenizer=(checkpoint.arch, checkpoint.revision))
        spec, benchmark = (
            replace(spec, data=data, model=replace(spec.model, integers=True)),
            load_benchmark(data),
        )
    _check_orders(benchmark, spec.split, orders)
    if not spec.built_in:
        return replace(spec, fingerprint=benchmark.content)
    shape = benchmark.input_shape
    traits = guarded("model.name", lambda: bounded_traits(spec.model, shape), f"on inputs of shape {shape}, ")
    check_hypernet_size(spec.method.build(), traits.trained)
    guarded("method.name", lambda: check_extension(spec.method, spec.model, shape))
    if traits.normalizes_input and spec.split.normalize:
        raise OptionError(
            "data.normalize", "this pretrained model normalises its input itself. Set it to false."
        )
    if spec.model.integers and spec.split.normalize:
        raise OptionError("data.normalize", "this model takes whole numbers, which cannot be standardised.")
    growing = spec.train.head == "growing"
    inferring = infers_task(spec)
    if growing or inferring or getattr(spec.method.factory, "needs_disjoint_tasks", False):
        key = "train.head" if growing else "method.name"
        if not make_tasks(benchmark, spec.split, orders[0]).disjoint:
            raise OptionError(key, "needs tasks that share no class, and these do.")
    if inferring:
        check_heads(map(len, make_tasks(benchmark, spec.split, orders[0]).classes))
    needs_images = getattr(spec.method.factory, "needs_images", False)
    if needs_images and (len(shape) != 3 or shape[0] not in (1, 3)):
        raise OptionError(
            "method.name", f"{spec.method.name} needs grey or RGB images, not inputs of shape {shape}."
        )
    if needs_images and not _within_unit_range(benchmark):
        raise OptionError(
            "method.name", f"{spec.method.name} needs pixels from 0 to 1. Leave scaling to data.normalize."
        )
    spec = replace(spec, fingerprint=benchmark.fingerprint)
    if spec.method.plugin:
        check_first_loss(stand_in(spec))
    return spec


def _as_the_model_takes_it(spec: RunSpec, benchmark: Benchmark) -> RunSpec:
    """An array does not say if it holds grey images or time series, pixels or token ids. The model does."""
    stored, input_options = benchmark.stored, spec.data.input_options
    assert stored
    if input_options.raw is False or (not input_options.raw and len(stored.shape) == 3):
        return spec
    shape = stored.shape or (1,)
    raw = replace(spec, data=replace(spec.data, input_options=replace(input_options, raw=True)))
    whole = replace(raw, model=replace(spec.model, integers=True))
    counted = _traits(whole.model, shape) if stored.whole and not input_options.scale else None
    if counted and counted.embeds:
        return whole
    if _traits(spec.model, benchmark.input_shape):
        return spec
    return raw if _traits(spec.model, shape) else whole if counted else spec


@lru_cache
def _traits(model: Component, shape: tuple[int, ...]) -> Traits | None:
    try:
        return bounded_traits(model, shape)
    except Exception:  # if no form suits it, the usual one's error is shown
        return None


@lru_cache(maxsize=4)
def _within_unit_range(benchmark: Benchmark) -> bool:
    x = benchmark.x_train
    return x.dtype.kind == "u" or (x.min() >= 0 and x.max() <= 1)


@lru_cache(maxsize=4)
def _check_orders(benchmark: Benchmark, split: Split, orders: tuple[Order, ...]) -> None:
    numbers = list(range(len(benchmark.classes)))
    seeds = [order for order in orders if isinstance(order, int)]
    if len(seeds) > 3 and seeds != numbers and sorted(seeds) == numbers and not split.permute:
        raise OptionError(
            "orders",
            f"looks like one order of classes, which is written [{seeds}]. "
            "If they are shuffle seeds, sort them.",
        )
    seen: dict[Any, Order] = {}
    for order in orders:
        twin = seen.setdefault(repr(make_tasks(benchmark, split, order).order_names()), order)
        drawn = isinstance(twin, int) or isinstance(order, int)  # a shuffle may give any order
        if twin != order and not drawn:
            raise OptionError(
                "orders",
                f"{order_text(twin)} and {order_text(order)} are one order, and would count twice.",
            )
