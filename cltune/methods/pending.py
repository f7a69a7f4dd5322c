"""Work on a few numbers that is mostly the cost of calls, and so is done for a stack's runs at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Pending:
    """A tensor that is yet to be filled. compute: takes the arrays, each with a leading axis for the runs."""

    tensor: Tensor
    compute: Callable[..., np.ndarray]
    arrays: tuple[np.ndarray, ...]


def fill(waiting: Iterable[Pending | None]) -> None:
    """Fills the tensors of runs that share their method's options and their task."""
    if due := list(filter(None, waiting)):
        results = due[0].compute(*map(np.stack, zip(*(own.arrays for own in due), strict=True)))
        for own, result in zip(due, results, strict=True):
            own.tensor.copy_(torch.from_numpy(result))
