"""Tasks or domains that come with the data, and a test set that they may share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cltune.data.benchmark import EVERY_TASK, MAX_TASKS, Benchmark
from cltune.data.labels import natural_order, positions, quoted
from cltune.errors import DataError

# True: every task is scored on all the test data. A list names the tasks that are kept back to be that data.
SharedTest = bool | tuple[str | int, ...] | None
_SHARE_IT = "If one test set serves all tasks, set data.shared_test = true."


def with_own_tasks(
    data: Benchmark, train: Sequence[str], test: Sequence[str], shared: bool, where: str
) -> Benchmark:
    """The data with each training and each test example's task, which is empty where none is given."""
    if not any(train):
        if any(test):
            raise DataError(f"{where} gives tasks only for its test data. Set data.own_tasks = false.")
        return data
    validating = np.zeros(len(train), bool) if data.is_validation is None else data.is_validation
    trained = {task for task, aside in zip(train, validating, strict=True) if not aside}
    if "" in trained or ("" in train and not shared):
        raise DataError(
            f"{where} gives tasks for its training data, but not for its validation data. Add them, or set "
            "data.own_tasks = false."
        )
    if len(names := tuple(sorted(trained, key=natural_order))) > MAX_TASKS:
        raise DataError(f"{where} has {len(names):,} tasks, more than the limit of {MAX_TASKS:,}.")
    if not shared and not (test and all(test)):
        raise DataError(
            f"{where} gives tasks for its training data, but not for its test data. {_SHARE_IT} "
            "Otherwise add them, or set data.own_tasks = false."
        )
    if not shared and (unknown := sorted({*train, *test} - trained, key=natural_order)):
        raise DataError(f"{where} has test tasks with no training examples: {quoted(unknown)}. {_SHARE_IT}")
    place = {name: at for at, name in enumerate(names)}
    task_train = np.array([place.get(task, EVERY_TASK) for task in train], np.int64)
    task_test = None if shared else positions(test, names)
    return replace(data, task_train=task_train, task_test=task_test, task_names=names, shared_test=shared)
