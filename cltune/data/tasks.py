"""Divides a data set into tasks, and each task into training, validation and test examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise
from math import prod

import numpy as np

from cltune.data.benchmark import EVERY_TASK, Benchmark
from cltune.data.blurry import blurred, blurry_classes
from cltune.data.groups import TOO_FEW, held_out
from cltune.data.labels import quoted
from cltune.errors import DataError, OptionError
from cltune.orders import class_order
from cltune.spec import Order, Split
from cltune.support.randomness import shuffled

Classes = tuple[tuple[int, ...], ...]
Members = list[np.ndarray]  # for each task, positions in the benchmark's arrays
ByClass = list[np.ndarray]  # the same for each class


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


@dataclass(frozen=True, eq=False)
class TaskSequence:
    """A benchmark divided into tasks, in one order.

    heads: each task's range of network outputs, and classes: those that they stand for.
    permutations: (tasks, values), where permuted. names: of the data's own tasks, in this order.
    """

    benchmark: Benchmark
    split: Split
    classes: Classes
    heads: tuple[tuple[int, int], ...]
    train: Examples
    validation: Examples
    test: Examples
    permutations: np.ndarray | None
    names: tuple[str, ...] = ()

    @property
    def outputs(self) -> int:
        return max(stop for _, stop in self.heads)

    @property
    def disjoint(self) -> bool:
        """Every training label lies in its own task's head."""
        return self._within_heads(self.train)

    @cached_property
    def withholds_task(self) -> bool:
        """Whether being told the task would narrow the choice to its head. Not where classes recur."""
        return self.split.scenario == "class" and all(map(self._within_heads, (self.validation, self.test)))

    def _within_heads(self, examples: Examples) -> bool:
        starts, stops = np.array(self.heads)[examples.task].T
        return bool(((starts <= examples.label) & (examples.label < stops)).all())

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

    def order_names(self) -> list[list[str]]:
        """What tells this order from another."""
        return [[name] for name in self.names] or self.class_names()

    def class_numbers(self, rows: np.ndarray) -> np.ndarray:
        """One for each training row's class. A class that returns in a later domain counts as another."""
        labels = self.train.label[rows]
        return self.train.task[rows] * 2**32 + labels if self.split.scenario == "domain" else labels


@lru_cache(maxsize=16)
def make_tasks(benchmark: Benchmark, split: Split, order: Order) -> TaskSequence:
    _check(benchmark, split)
    names = tuple(class_order(order, benchmark.task_names)) if benchmark.task_names else ()
    classes, members = (
        _own_tasks(benchmark, split, names) if names else _made_up_tasks(benchmark, split, order)
    )
    for task, own in enumerate(classes):
        for part, rows in zip(("training", "validation", "test"), members, strict=True):
            if not len(rows[task]):
                listed = ", ".join(benchmark.classes[label] for label in own)
                raise DataError(
                    f"the task {repr(names[task]) if names else f'with the classes {listed}'} has no {part} "
                    "example."
                )
    sizes = [len(task) for task in classes]
    heads = tuple(pairwise(accumulate(sizes, initial=0)))
    if split.scenario == "domain":
        heads = ((0, max(sizes)),) * len(sizes)
    outputs = np.zeros((len(classes), len(benchmark.classes)), np.int64)
    for task, own in enumerate(classes):
        outputs[slice(None) if split.scenario == "class" and not split.permute else task, list(own)] = heads[
            task
        ][0] + np.arange(len(own))
    labels = benchmark.y_train, benchmark.y_train, benchmark.y_test
    train, validation, test = (_examples(rows, y, outputs) for rows, y in zip(members, labels, strict=True))
    permutations = _permutations(prod(benchmark.input_shape), split.tasks, order) if split.permute else None
    return TaskSequence(benchmark, split, classes, heads, train, validation, test, permutations, names)


def _check(benchmark: Benchmark, split: Split) -> None:
    for key in ("augment", "permute"):
        if benchmark.texts and getattr(split, key):
            raise OptionError(f"data.{key}", "is not for text.")
        if benchmark.frozen and getattr(split, key):
            raise OptionError(f"data.{key}", "cannot go with data.features, which sees each image once.")
    for key in ("validation", "split_seed"):
        if benchmark.is_validation is not None and getattr(split, key) != getattr(Split, key):
            raise OptionError(
                f"data.{key}",
                f"would be ignored, because the validation data is {benchmark.validation_source}. Remove it.",
            )
    if split.augment and len(benchmark.input_shape) != 3:
        raise OptionError("data.augment", "flips and crops need images, and this data is flat vectors.")
    if isinstance(split.normalize, tuple) and set(map(len, split.normalize)) != {benchmark.input_shape[0]}:
        raise OptionError(
            "data.normalize",
            f"needs a mean and a deviation for each of {benchmark.input_shape[0]} channel(s).",
        )
    if split.blurry and (split.scenario != "class" or split.permute or split.task_sizes or benchmark.leading):
        raise OptionError(
            "data.blurry", 'needs data.scenario = "class" and a number of tasks, whose sizes it draws.'
        )
    if split.permute and split.task_sizes:
        raise OptionError("data.tasks", "with data.permute every task has all classes. Give their number.")
    if count := len(benchmark.task_names):
        for key, differs in (
            ("tasks", split.tasks != count or split.task_sizes),
            ("permute", split.permute),
            ("blurry", split.blurry),
        ):
            if differs:
                raise OptionError(
                    f"data.{key}",
                    f"the data has {count} tasks of its own. Remove this key, or set data.own_tasks = false.",
                )


def _made_up_tasks(benchmark: Benchmark, split: Split, order: Order) -> tuple[Classes, list[Members]]:
    count = len(benchmark.classes)
    for name, rows in zip(benchmark.classes, _by_class(benchmark.y_train, count), strict=True):
        if len(rows) < 2:
            raise DataError(
                f"class {name!r} has {len(rows)} training example(s), "
                "too few to split: one is needed to train on and one to validate."
            )
    classes, blurry = _task_classes(benchmark, split, order), set[int]()
    if split.blurry:
        classes, blurry = blurry_classes([label for task in classes for label in task], split, order)
    parts = *_hold_out(benchmark, split)[0], _by_class(benchmark.y_test, count)
    members = [[np.concatenate([rows[label] for label in task]) for task in classes] for rows in parts]
    if split.blurry:
        members[0] = blurred(members[0], np.isin(benchmark.y_train, list(blurry)), split.blurry, order)
    return classes, members


def _own_tasks(benchmark: Benchmark, split: Split, names: Sequence[str]) -> tuple[Classes, list[Members]]:
    """The data's own tasks. In the class scenario, a head has the classes that its task brings first."""
    assert benchmark.task_train is not None
    count, places = len(benchmark.classes), [benchmark.task_names.index(name) for name in names]
    divided, for_all = _hold_out(benchmark, split), np.flatnonzero(benchmark.task_train == EVERY_TASK)
    classes: list[tuple[int, ...]] = []
    members: list[Members] = [[], [], []]
    seen: set[int] = set()
    for name, place in zip(names, places, strict=True):
        train, validation = divided[place]
        present = {label for label in range(count) if len(train[label])}
        heads = {"class": present - seen, "task": present, "domain": set(range(count))}
        classes.append(tuple(sorted(heads[split.scenario])))
        seen |= present
        scored = classes[-1] if split.scenario == "domain" else [*present]
        members[0].append(np.concatenate(train))
        members[1].append(np.concatenate([*validation, for_all[np.isin(benchmark.y_train[for_all], scored)]]))
        if benchmark.shared_test:
            is_tested = np.isin(benchmark.y_test, scored)
        else:
            is_tested = np.asarray(benchmark.task_test == place)
        members[2].append(np.flatnonzero(is_tested))
        learned = seen if split.scenario == "class" else set(classes[-1])
        asked = {*benchmark.y_test[is_tested].tolist(), *benchmark.y_train[members[1][-1]].tolist()}
        if stray := asked - learned:
            raise DataError(
                f"the task {name!r} is tested on the class {benchmark.classes[min(stray)]!r}, which it has "
                "not learned."
            )
    return tuple(classes), members


def _task_classes(benchmark: Benchmark, split: Split, order: Order) -> Classes:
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
    if sizes := split.task_sizes:
        if sum(sizes) != count or min(sizes) < fewest or leading not in (0, sizes[0]):
            first = f", and the first task {leading}" if leading else ""
            raise OptionError(
                "data.tasks",
                f"lists {sum(sizes)} classes. The tasks must have {count} in all, each at least "
                f"{fewest}{first}.",
            )
        return tuple(tuple(ordered[start:stop]) for start, stop in pairwise(accumulate(sizes, initial=0)))
    fixed = [tuple(ordered[:leading])] if leading else []
    least, most = len(fixed) + 1, len(fixed) + (count - leading) // fewest
    if not least <= split.tasks <= most:
        raise OptionError(
            "data.tasks",
            f"{count} classes make from {least} to {most} {split.scenario}-incremental tasks, "
            f"not {split.tasks}.",
        )
    rest = np.array_split(ordered[leading:], split.tasks - len(fixed))
    return (*fixed, *(tuple(task.tolist()) for task in rest))


def _by_class(labels: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])


@lru_cache(maxsize=4)
def _hold_out(benchmark: Benchmark, split: Split) -> list[tuple[ByClass, ByClass]]:
    """The training and validation rows of each of the data's own tasks, or of all the data as one.

    They are alike for every seed and order.
    """
    count, y, tasks = len(benchmark.classes), benchmark.y_train, benchmark.task_train
    cells: list[ByClass] = []
    for place, name in enumerate([(name,) for name in benchmark.task_names] or [()]):
        rows = np.arange(len(y)) if tasks is None else np.flatnonzero(tasks == place)
        cells.append(
            [
                rows[own[shuffled(len(own), split.split_seed, "validation", label, *name)]]
                for label, own in enumerate(_by_class(y[rows], count))
            ]
        )
    if (held := benchmark.is_validation) is None:
        held = held_out(list(chain(*cells)), split.validation, len(y), benchmark.group_train)
        divisible = {label for own in cells for label, rows in enumerate(own) if len(rows) > 1}
        if whole := [benchmark.classes[label] for label in sorted(divisible - set(y[held].tolist()))]:
            raise OptionError(
                "data.groups", f"there are too few groups to validate {quoted(whole)} too. {TOO_FEW}"
            )
    divided = []
    for by_class in cells:
        train = []
        for label, rows in enumerate(by_class):
            kept = rows[~held[rows]][: split.per_class]
            share = split.imbalance ** (-label / max(count - 1, 1))
            train.append(kept[: max(int(len(kept) * share + 1e-9), 1)])
        divided.append((train, [rows[held[rows]] for rows in by_class]))
    return divided


def _examples(members: Members, labels: np.ndarray, outputs: np.ndarray) -> Examples:
    """The tasks' examples in a row. outputs: by task and class."""
    counts = [len(rows) for rows in members]
    index, task = np.concatenate(members), np.repeat(np.arange(len(members)), counts)
    return Examples(index, outputs[task, labels[index]], task, tuple(accumulate(counts, initial=0)))


def _permutations(values: int, tasks: int, order: Order) -> np.ndarray:
    later = [shuffled(values, str(order), "pixels", task) for task in range(1, tasks)]
    return np.stack([np.arange(values), *later])
