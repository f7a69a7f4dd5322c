"""A part of CIFAR-100 that a CPU can pass through a transformer many times."""

from pathlib import Path

import numpy as np

from cltune.data import Benchmark, cifar100


def part(root: Path = Path("data"), classes: int = 12, train: int = 24, held: int = 12) -> Benchmark:
    """The first classes, each with `train` images to train on, and `held` each to validate and to test."""
    whole = cifar100(root)

    def first(y: np.ndarray, count: int) -> np.ndarray:
        return np.concatenate([np.flatnonzero(y == label)[:count] for label in range(classes)])

    seen, tested = first(whole.y_train, train + held), first(whole.y_test, held)
    return Benchmark(
        whole.x_train[seen],
        whole.y_train[seen],
        whole.x_test[tested],
        whole.y_test[tested],
        whole.classes[:classes],
        is_validation=np.tile(np.arange(train + held) >= train, classes),
    )
