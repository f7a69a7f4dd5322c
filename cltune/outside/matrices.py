"""The ways in which an accuracy matrix from elsewhere can be laid out wrongly."""

from collections.abc import Sequence
from numbers import Real
from statistics import fmean
from typing import Any

Matrix = list[list[float]]
# In points: by how much tasks that are still to come must beat those that were learned.
_SUSPICIOUS_LEAD = 10


def looks_transposed(rows: Sequence[Sequence[Any]]) -> bool:
    """Whether a matrix in percent seems to have a row for each task, and a column for each stage."""
    size, lengths = len(rows), list(map(len, rows))
    if size > 1 and lengths == list(range(size, 0, -1)):
        return True
    if size < 2 or set(lengths) != {size}:
        return False
    mirrored = [(rows[task][after], rows[after][task]) for after in range(size) for task in range(after)]
    above, below = ([_filled(value) for value in half] for half in zip(*mirrored, strict=True))
    if any(above) and not any(below):
        return True
    leads = [ahead - behind for ahead, behind in zip(above, below, strict=True)]
    return min(leads) > 0 and fmean(leads) > _SUSPICIOUS_LEAD


def rows_filled(matrix: Matrix) -> int:
    """The number of rows before any rows of zeros at the end, which is how an unfinished array looks."""
    return max((task for task, row in enumerate(matrix, 1) if any(row)), default=0)


def at_chance(rows: Matrix, tasks: int, chance: float) -> Matrix:
    """A diverged run's matrix: the rows from before it diverged, and then chance up to the last task."""
    kept = rows[: tasks - 1]
    return kept + [[chance] * task for task in range(len(kept) + 1, tasks + 1)]


def _filled(value: Any) -> float:
    """An entry's value, or 0 for whatever stands for an empty one, such as None, NaN or -1."""
    return float(value) if isinstance(value, Real) and 0 < float(value) <= 100 else 0.0
