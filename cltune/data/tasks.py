"""Divides a data set into tasks, and each task into training, validation and test examples."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.errors import DataError, OptionError
from cltune.orders import class_order
from cltune.randomness import shuffled
from cltune.spec import Order, Split


@dataclass(frozen=True)
class Examples:
    """One row for each example of each task, task after task.

    index: into the benchmark's array. label: the network output that is right.
    starts: task t has the rows from starts[t] to starts[t + 1].
    """

    index: np.ndarray
    label: np.ndarray
    task: np.ndarray
    starts: tuple[int, ...]

    def rows(self, first: int, last: int) -> np.ndarray:
        return np.arange(self.starts[first], self.starts[last + 1])

    def classes(self, rows: np.ndarray) -> np.ndarray:
        """A number for each row's class. One that returns in a later domain counts as another."""
        return self.task[rows] * 2**32 + self.label[rows]


@dataclass(frozen=True, eq=False)
class TaskSequence:
    """heads: each task's range of network outputs. permutations: (tasks, values), where permuted."""

    benchmark: Benchmark
    split: Split
    classes: tuple[tuple[int, ...], ...]
    heads: tuple[tuple[int, int], ...]
    train: Examples
    validation: Examples
    test: Examples
    permutations: np.ndarray | None

    @property
    def outputs(self) -> int:
        return max(stop for _, stop in self.heads)

    def candidates(self, trained: int, task: int) -> slice:
        """The outputs that compete for an example of `task`, once task `trained` has been seen."""
        if self.split.scenario == "class":
            return slice(0, self.heads[trained][1])
        return slice(*self.heads[task])

    def chance(self, trained: int) -> list[float]:
        choices = [self.candidates(trained, task) for task in range(trained + 1)]
        return [100 / (outputs.stop - outputs.start) for outputs in choices]

    def class_names(self) -> list[list[str]]:
        return [[self.benchmark.classes[label] for label in task] for task in self.classes]


@lru_cache(maxsize=16)
def make_tasks(benchmark: Benchmark, split: Split, order: Order) -> TaskSequence:
    for key in ("augment", "permute"):
        if benchmark.frozen and getattr(split, key):
            raise OptionError(f"data.{key}", "cannot go with data.features, which sees each image once.")
    if split.augment and len(benchmark.input_shape) != 3:
        raise OptionError("data.augment", "flips and crops need images, and this data is flat vectors.")
    if isinstance(split.normalize, tuple) and set(map(len, split.normalize)) != {benchmark.input_shape[0]}:
        raise OptionError(
            "data.normalize",
            f"needs a mean and a deviation for each of {benchmark.input_shape[0]} channel(s).",
        )
    classes = _task_classes(benchmark, split, order)
    sizes = [len(task) for task in classes]
    heads = tuple(pairwise(accumulate(sizes, initial=0)))
    if split.scenario == "domain":
        heads = ((0, max(sizes)),) * len(sizes)
    train, validation = _hold_out(benchmark, split)
    test = _by_class(benchmark.y_test, len(benchmark.classes))
    for task in classes:
        if not any(len(test[label]) for label in task):
            names = ", ".join(benchmark.classes[label] for label in task)
            raise DataError(f"the task with the classes {names} has no test example.")
    examples = [_examples(members, classes, heads) for members in (train, validation, test)]
    permutations = _permutations(prod(benchmark.input_shape), split.tasks, order) if split.permute else None
    return TaskSequence(benchmark, split, classes, heads, examples[0], examples[1], examples[2], permutations)


def _task_classes(benchmark: Benchmark, split: Split, order: Order) -> tuple[tuple[int, ...], ...]:
    count, leading = len(benchmark.classes), benchmark.leading
    if split.permute:
        if isinstance(order, tuple):
            raise OptionError("orders", "with data.permute every task has all classes. Give shuffle seeds.")
        return (tuple(range(count)),) * split.tasks
    if isinstance(order, tuple):
        places = {name: place for place, name in enumerate(benchmark.classes)}
        ordered = [places[name] for name in class_order(order, benchmark.classes)]
        if sorted(ordered[:leading]) != list(range(leading)):
            raise OptionError("orders", f"this data set's first {leading} classes must come first.")
    else:
        ordered = [*range(leading), *class_order(order, range(leading, count))]
    fewest = 1 if split.scenario == "class" else 2
    first = [tuple(ordered[:leading])] if leading else []
    least, most = len(first) + 1, len(first) + (count - leading) // fewest
    if not least <= split.tasks <= most:
        raise OptionError(
            "data.tasks",
            f"{count} classes make from {least} to {most} {split.scenario}-incremental tasks, "
            f"not {split.tasks}.",
        )
    rest = np.array_split(ordered[leading:], split.tasks - len(first))
    return (*first, *(tuple(task.tolist()) for task in rest))


def _by_class(labels: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])


def _hold_out(benchmark: Benchmark, split: Split) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each class is split alone, and alike for every seed and order."""
    train, validation = [], []
    for label, members in enumerate(_by_class(benchmark.y_train, len(benchmark.classes))):
        if len(members) < 2:
            raise DataError(
                f"class {benchmark.classes[label]!r} has {len(members)} training example(s), "
                "too few to split: one is needed to train on and one to validate."
            )
        members = members[shuffled(len(members), split.split_seed, "validation", label)]
        held = min(max(round(split.validation * len(members)), 1), len(members) - 1)
        validation.append(members[:held])
        train.append(members[held:][: split.per_class])
    return train, validation


def _examples(
    members: list[np.ndarray], classes: tuple[tuple[int, ...], ...], heads: tuple[tuple[int, int], ...]
) -> Examples:
    pieces = [
        (members[label], heads[task][0] + position, task)
        for task, labels in enumerate(classes)
        for position, label in enumerate(labels)
    ]
    indices, outputs, tasks = zip(*pieces, strict=True)
    counts = [len(index) for index in indices]
    starts = accumulate((sum(len(members[label]) for label in labels) for labels in classes), initial=0)
    return Examples(
        np.concatenate(indices), np.repeat(outputs, counts), np.repeat(tasks, counts), tuple(starts)
    )


def _permutations(values: int, tasks: int, order: Order) -> np.ndarray:
    later = [shuffled(values, str(order), "pixels", task) for task in range(1, tasks)]
    return np.stack([np.arange(values), *later])
