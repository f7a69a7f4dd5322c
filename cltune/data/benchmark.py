"""A labelled data set in the one form that the trainer reads."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cltune.spec import digest

MAX_TASKS = 1000
# The task of a validation example that serves all tasks.
EVERY_TASK = -1


class Encoder(Protocol):
    """What turns the training and the test examples into `width` features each."""

    width: int
    digest: str

    @property
    def is_stored(self) -> bool: ...

    def encoded(self, device: Any) -> tuple[np.ndarray, np.ndarray]: ...


@dataclass(frozen=True)
class Stored:
    """The user's training inputs as they came. divisor: what they were divided by."""

    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    whole: bool
    divisor: float


@dataclass(frozen=True, eq=False)
class Benchmark:
    """Examples and labels, before any division into tasks or validation data.

    x_*: (N, C, H, W), (N, D) or, with data.raw, any shape; uint8, which the trainer divides by 255, or
        float32, taken as it is. They may be memory maps, which are read a batch at a time when large.
    y_*: (N,) int64 positions in `classes`.
    classes: the labels' names, in natural order.
    leading: this many first classes always form the first task, whatever the order.
    digest: stands for the pixels in the fingerprint, where hashing them on every start is too slow.
    frozen: set by `data.features`. The network then gets this backbone's features, and not the examples.
    task_*: where the data has tasks or domains of its own, (N,) positions in `task_names`.
    shared_test: the test examples belong to no task, and serve them all.
    is_validation: where the data has validation examples of its own, (N,) True for those among x_train.
    group_train: otherwise, (N,) labels that are equal for examples that a split must not part.
    tabular: each input is a column of a table, with a unit of its own.
    texts: with these, x_* is (N, 1) positions among them. A model reads the first `tokens` of each, and
        `frozen` gives those.
    test_source, validation_source, warnings, stored: for `plan` to tell.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    classes: tuple[str, ...]
    leading: int = 0
    digest: str | None = None
    frozen: Encoder | None = None
    task_train: np.ndarray | None = None
    task_test: np.ndarray | None = None
    task_names: tuple[str, ...] = ()
    test_source: str = "its own"
    warnings: tuple[str, ...] = ()
    stored: Stored | None = None
    shared_test: bool = False
    is_validation: np.ndarray | None = None
    group_train: np.ndarray | None = None
    tabular: bool = False
    validation_source: str = "its own"
    texts: tuple[str, ...] = ()
    tokens: int = 0

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.frozen.width,) if self.frozen else self.x_train.shape[1:]

    @property
    def fingerprint(self) -> str:
        """A hash of what the network gets."""
        return digest([self.content, self.frozen.digest]) if self.frozen else self.content

    @cached_property
    def content(self) -> str:
        """A hash of the content alone, so a copy in another folder reuses the stored runs."""
        layout = (self.x_train.shape, self.x_test.shape, str(self.x_train.dtype), self.leading, self.digest)
        hashed = hashlib.sha256(repr(layout).encode())
        pixels = () if self.digest else (self.x_train, self.x_test)
        marks = self.task_train, self.task_test, self.is_validation, self.group_train
        for array in (self.y_train, self.y_test, *pixels, *(mark for mark in marks if mark is not None)):
            for start in range(0, len(array), 4096):
                hashed.update(np.ascontiguousarray(array[start : start + 4096]).data)
        return hashed.hexdigest()[:32]
