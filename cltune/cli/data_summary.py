"""What `plan` says it has read."""

from collections.abc import Iterator

import numpy as np

from cltune.config.definition import Study
from cltune.data.benchmark import Benchmark
from cltune.data.labels import quoted
from cltune.data.resident import load_benchmark
from cltune.data.scale import survey
from cltune.data.tasks import make_tasks
from cltune.report.escaping import for_terminal
from cltune.report.table_text import paragraph
from cltune.spec import Order, RunSpec, order_text

_MOST_ORDERS = 30
_MOST_NAMES = 1000


def data_summaries(study: Study) -> Iterator[str]:
    specs: dict[object, tuple[RunSpec, dict[Order, None]]] = {}
    for arm in study.arms:
        for spec in (point.spec for point in arm.grid if point.spec.has_data):
            _, orders = specs.setdefault((spec.data, spec.split, spec.model.integers), (spec, {}))
            orders |= dict.fromkeys(arm.repeats.orders + (arm.confirm.orders if arm.confirm else ()))
    yield from dict.fromkeys(_summary(spec, list(orders)) for spec, orders in specs.values())


def _summary(spec: RunSpec, orders: list[Order]) -> str:
    data = load_benchmark(spec.data)
    tasks = make_tasks(data, spec.split, orders[0])
    counts = [len(np.unique(part.index)) for part in (tasks.train, tasks.validation, tasks.test)]
    lines = [
        "Examples: {:,} for training and {:,} for validation, of {:,}; {:,} for testing.".format(
            *counts[:2], len(data.y_train), counts[2]
        ),
        *_validation(data),
        f"Test data: {data.test_source}{', shared by all tasks' if data.shared_test else ''}.",
        *_inputs(spec, data),
        f"{len(data.classes):,} classes: "
        f"{', '.join(data.classes[:_MOST_NAMES])}{', …' if data.classes[_MOST_NAMES:] else ''}",
    ]
    for order in orders[:_MOST_ORDERS]:
        names = make_tasks(data, spec.split, order).order_names()
        lines.append(f"Order {order_text(order)}: {' | '.join(map(', '.join, names))}")
    if orders[_MOST_ORDERS:]:
        lines.append(
            f"{len(orders) - _MOST_ORDERS:,} more orders, which `export --table orders` lists after a run."
        )
    own = " of its own" if data.task_names else ""
    title = f"Data: {spec.data.name}, {spec.split.scenario}-incremental, {spec.split.tasks} tasks{own}"
    warnings = [*data.warnings, *_on_test_data(data)]
    return "\n".join(
        [
            for_terminal(title),
            *(paragraph(line, "  ") for line in lines),
            *(paragraph(w, "! ") for w in warnings),
        ]
    )


def _validation(data: Benchmark) -> Iterator[str]:
    if data.is_validation is not None:
        yield f"Validation data: {data.validation_source}."
    elif data.group_train is not None:
        yield f"Validation data: whole groups, of {len(np.unique(data.group_train)):,}."


def _inputs(spec: RunSpec, data: Benchmark) -> Iterator[str]:
    yield f"Inputs: text, cut to {data.tokens:,} tokens." if data.texts else _numbers(spec, data)
    if data.frozen and spec.data.features:
        yield f"Features: {data.frozen.width:,} from {spec.data.features.name}."


def _numbers(spec: RunSpec, data: Benchmark) -> str:
    x, stored = data.x_train, data.stored
    values = survey(x[:: max(1, x.size // 2**26)], "the training data")
    low, high = (value / (255 if x.dtype == np.uint8 else 1) for value in (values.low, values.high))
    came = f"{x.dtype} from {values.low:g} to {values.high:g}"
    divisor = 255.0 if x.dtype == np.uint8 else 1.0
    if stored:
        came, divisor = f"{stored.dtype} from {stored.low:g} to {stored.high:g}", stored.divisor
    rule = "their white level; data.scale changes that" if stored else "their white level"
    why = "as data.scale says" if spec.data.input_options.scale else rule
    scaled = f"divided by {divisor:g}, {why}" if divisor != 1 else "not scaled"
    kind = "int64" if spec.model.integers else "floats"
    gets = f"{kind} of shape {x.shape[1:]} from {low:.4g} to {high:.4g}"
    return (
        f"Inputs: {came}, {scaled}. The {'backbone' if data.frozen else 'model'} gets "
        f"{gets}{', then standardised' if spec.split.normalize else ''}."
    )


def _on_test_data(data: Benchmark) -> Iterator[str]:
    if untested := sorted(set(range(len(data.classes))) - set(data.y_test.tolist())):
        yield f"No test example has the class {quoted([data.classes[label] for label in untested])}."
