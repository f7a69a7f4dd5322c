"""Makes a `Benchmark` of the user's arrays, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.labels import class_list, label_names, positions, quoted, target_warnings
from cltune.data.own_tasks import SharedTest, check_test_keys, held_out_rows, with_own_tasks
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
    train: list[Part],
    test: Part | None,
    share: float | None,
    where: str,
    reading: Reading,
    shared: SharedTest = None,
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
    warnings += target_warnings(names, train[0].y_name)
    classes = class_list(names, labels[-1], where)
    y, tasks = positions(names, classes), tasks_of(train, where)
    if "None" in classes:
        warnings += ["The label 'None' counts as a class. If it marks missing labels, drop those examples."]
    check_test_keys(share, shared, bool(tasks), bool(test), where)
    if test:
        data = Benchmark(x, y, inputs[-1], positions(labels[-1], classes), classes, test_source=test.x_name)
        tested = tasks_of([test], where)
    else:
        kept, held, source = held_out_rows(names, tasks, share, shared, where)
        class_list((names[row] for row in kept), (names[row] for row in held), where)
        data = Benchmark(take(x, kept), y[kept], take(x, held), y[held], classes, test_source=source)
        tasks, tested = ([tasks[row] for row in rows] if tasks else [] for rows in (kept, held))
    data = with_own_tasks(data, tasks, tested, bool(shared), where)
    return replace(data, stored=stored, warnings=tuple(warnings))


def warned(data: Benchmark, warnings: Sequence[str]) -> Benchmark:
    return replace(data, warnings=(*data.warnings, *warnings))


def _per_example(part: Part, labels: Any, where: str) -> list[str]:
    if len(names := label_names(labels, where)) != len(part.x):
        raise DataError(f"{part.x_name} has {len(part.x)} examples, but {where} has {len(names)} labels.")
    return names


def tasks_of(parts: list[Part], where: str) -> list[str]:
    """Each example's task, for all parts in a row. Empty if they give none."""
    given = [part for part in parts if part.task is not None]
    if given and (lacking := [part.x_name for part in parts if part.task is None]):
        raise DataError(
            f"{where} gives tasks for some parts, but not for {quoted(lacking)}. Add them, or set "
            "data.own_tasks = false."
        )
    return [name for p in given for name in _per_example(p, p.task, f"the task array of {p.x_name}")]
