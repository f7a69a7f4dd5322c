"""Makes a `Benchmark` of the user's arrays, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cltune.data.benchmark import MAX_TASKS, Benchmark
from cltune.data.labels import (
    class_list,
    held_out_text,
    hold_out,
    label_names,
    natural_order,
    positions,
    quoted,
    refuse_test_share,
)
from cltune.data.pixels import standard_form
from cltune.data.spill import chunks, collect, take
from cltune.errors import DataError
from cltune.spec import Reading

_TOO_MANY_FOR_ONE_CLASS = 10


@dataclass(frozen=True)
class Part:
    """Examples and their labels as they came, and what messages call each.

    task: of each example, if given.
    """

    x: np.ndarray
    y: Any
    x_name: str
    y_name: str
    task: Any = None


def from_parts(
    train: list[Part], test: Part | None, share: float | None, where: str, reading: Reading
) -> Benchmark:
    """Joins the training parts. Without a `test` part, holds out `share` of every class."""
    parts = [*train, test] if test else train
    inputs, stored, warnings = standard_form({part.x_name: part.x for part in parts}, reading)
    labels = [_per_example(part, part.y, part.y_name) for part in parts]
    x = inputs[0] if len(train) == 1 else collect(piece for x in inputs[: len(train)] for piece in chunks(x))
    names = [name for y in labels[: len(train)] for name in y]
    if test and len(set(labels[-1])) == 1 and len(labels[-1]) > _TOO_MANY_FOR_ONE_CLASS:
        raise DataError(
            f"{test.y_name} is {labels[-1][0]!r} throughout, as for unlabelled data. Leave that part out."
        )
    classes = class_list(names, labels[-1], where)
    y, (tasks, task_names) = positions(names, classes), own_tasks(parts, where)
    if "None" in classes:
        warnings += ["The label 'None' counts as a class. If it marks missing labels, drop those examples."]
    if test:
        refuse_test_share(share, where)
        data = Benchmark(x, y, inputs[-1], positions(labels[-1], classes), classes, test_source=test.x_name)
        kept, held = np.arange(len(y)), np.arange(len(y), len(y) + len(labels[-1]))
    else:
        # Where there are tasks, each gives up its share of each class.
        groups = [f"{name} in {task_names[task]}" for name, task in zip(names, tasks, strict=False)]
        kept, held = hold_out(groups or names, share, where)
        data = Benchmark(
            take(x, kept), y[kept], take(x, held), y[held], classes, test_source=held_out_text(share)
        )
    if task_names:
        data = replace(data, task_train=tasks[kept], task_test=tasks[held], task_names=task_names)
    return replace(data, stored=stored, warnings=tuple(warnings))


def warned(data: Benchmark, warnings: Sequence[str]) -> Benchmark:
    return replace(data, warnings=(*data.warnings, *warnings))


def _per_example(part: Part, labels: Any, where: str) -> list[str]:
    if len(names := label_names(labels, where)) != len(part.x):
        raise DataError(f"{part.x_name} has {len(part.x)} examples, but {where} has {len(names)} labels.")
    return names


def own_tasks(parts: list[Part], where: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each example's task, for all parts in a row, and the tasks' names."""
    if not (lacking := [part.x_name for part in parts if part.task is None]):
        tasks = [
            name
            for part in parts
            for name in _per_example(part, part.task, f"the task array of {part.x_name}")
        ]
        if len(names := tuple(sorted(set(tasks), key=natural_order))) > MAX_TASKS:
            raise DataError(f"{where} has {len(names):,} tasks, more than the limit of {MAX_TASKS:,}.")
        return positions(tasks, names), names
    if len(lacking) < len(parts):
        raise DataError(
            f"{where} gives tasks for some parts, but not for {quoted(lacking)}. Add them, or set "
            "data.own_tasks = false."
        )
    return np.zeros(0, np.int64), ()
