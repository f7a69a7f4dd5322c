"""Tasks or domains that come with the data, and a test set that they may share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cltune.data.benchmark import MAX_TASKS, Benchmark
from cltune.data.labels import held_out_text, hold_out, natural_order, positions, quoted, refuse_test_share
from cltune.errors import DataError, OptionError, suggest

# True: every task is scored on all the test data. A list names the tasks that are kept back to be that data.
SharedTest = bool | tuple[str | int, ...] | None
_SHARE_IT = "If one test set serves all tasks, set data.shared_test = true."


def check_test_keys(share: float | None, shared: SharedTest, tasks: bool, test: bool, where: str) -> None:
    """Refuses keys that would have no effect. tasks, test: whether the data has its own."""
    if shared and not tasks:
        raise OptionError("data.shared_test", f"would be ignored, because {where} gives no tasks of its own.")
    if test:
        refuse_test_share(share, where)
    if shared and shared is not True and (test or share):
        other = f"{where} has its own" if test else "so does data.test"
        raise OptionError(
            "data.shared_test", f"names the test data, but {other}. Set it to true, or remove it."
        )


def held_out_rows(
    labels: Sequence[str], tasks: Sequence[str], share: float | None, shared: SharedTest, where: str
) -> tuple[np.ndarray, np.ndarray, str]:
    """The training and the test rows of data that has no test split, and how they were chosen."""
    if not shared or shared is True:
        # Where there are tasks, each gives up its share of each class.
        groups = [f"{label} in {task}" for label, task in zip(labels, tasks, strict=False)]
        return *hold_out(groups or labels, share, where), held_out_text(share)
    named, known = [str(name) for name in shared], sorted(set(tasks), key=natural_order)
    if unknown := [name for name in named if name not in known]:
        raise OptionError(
            "data.shared_test", f"{where} has no task {unknown[0]!r}. {suggest(unknown[0], known)}"
        )
    if set(named) == set(known):
        raise OptionError("data.shared_test", "leaves no task to train on.")
    is_test = np.isin(tasks, named)
    return np.flatnonzero(~is_test), np.flatnonzero(is_test), f"all of {quoted(named)}"


def with_own_tasks(
    data: Benchmark, train: Sequence[str], test: Sequence[str], shared: bool, where: str
) -> Benchmark:
    """The data with each training and each test example's task. Either list is empty if none is given."""
    if not train:
        if test:
            raise DataError(f"{where} gives tasks only for its test data. Set data.own_tasks = false.")
        return data
    if len(names := tuple(sorted(set(train), key=natural_order))) > MAX_TASKS:
        raise DataError(f"{where} has {len(names):,} tasks, more than the limit of {MAX_TASKS:,}.")
    data = replace(data, task_train=positions(train, names), task_names=names)
    if shared:
        return replace(data, task_test=None, shared_test=True)
    if not test:
        raise DataError(
            f"{where} gives tasks for its training data, but not for its test data. {_SHARE_IT} "
            "Otherwise add them, or set data.own_tasks = false."
        )
    if unknown := sorted(set(test) - set(names), key=natural_order):
        raise DataError(f"{where} has test tasks with no training examples: {quoted(unknown)}. {_SHARE_IT}")
    return replace(data, task_test=positions(test, names))
