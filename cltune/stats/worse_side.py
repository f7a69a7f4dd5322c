"""A key's sensitivity is the larger of the losses on its two sides. Which that is may be uncertain."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple

import numpy as np

from cltune.stats.intervals import Interval


def larger_of(losses: Sequence[Interval]) -> Interval:
    """From intervals that hold together."""
    return _endwise(np.max, losses)


def larger_minus_larger(differences: Sequence[Sequence[Interval]]) -> Interval:
    """differences: each side of one arm minus each side of the other, with intervals that hold together."""
    return _endwise(np.max, (_endwise(np.min, row) for row in differences))


def _endwise(extreme: Callable[..., np.ndarray], intervals: Iterable[Interval]) -> Interval:
    return Interval(*extreme([astuple(interval) for interval in intervals], axis=0).tolist())
