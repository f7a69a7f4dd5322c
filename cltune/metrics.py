"""Continual-learning scores.

`R[t][i]` is the accuracy on task i after training task t. Entries above the diagonal are never read:
they may be anything, or missing, as in [[90], [60, 80]]. Scores have the unit of the matrix.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["aaa", "bwt", "faa", "forgetting", "fwt", "h_score", "wca"]

Matrix = Sequence[Sequence[float]] | np.ndarray


def faa(R: Matrix) -> float:
    """Final average accuracy: the mean of the last row."""
    return float(_lower(R)[-1].mean())


def aaa(R: Matrix) -> float:
    """Average anytime accuracy: the mean over t of the mean accuracy on tasks 0..t."""
    lower = _lower(R)
    return float((lower.sum(axis=1) / np.arange(1, len(lower) + 1)).mean())


def wca(R: Matrix) -> float:
    """Worst-case accuracy at task boundaries (LUNCH, Eq. 13). Never above `faa`."""
    lower = _lower(R)
    worst = [lower[task + 1 :, task].min() for task in range(len(lower) - 1)]
    return float(np.mean([*worst, lower[-1, -1]]))


def bwt(R: Matrix) -> float:
    """Backward transfer: final accuracy minus accuracy when learned, over old tasks. NaN for one task."""
    lower = _lower(R)
    return _mean((lower[-1] - lower.diagonal())[:-1])


def forgetting(R: Matrix) -> float:
    """Best accuracy before the last task minus final accuracy, over old tasks. May be negative."""
    lower = _lower(R)
    return _mean([lower[task:-1, task].max() - lower[-1, task] for task in range(len(lower) - 1)])


def fwt(R: Matrix, scratch: ArrayLike) -> float:
    """Forward transfer: accuracy when learned minus `scratch[i]`, a fresh model's, from the second task."""
    learned, reference = _lower(R).diagonal(), np.asarray(scratch, dtype=np.float64)
    if reference.shape != learned.shape:
        raise ValueError(f"scratch needs one accuracy for each of the {len(learned)} tasks")
    return _mean((learned - reference)[1:])


def step_wca(R: Matrix, during: Sequence[Matrix]) -> float:
    """`wca` over every evaluation. `during[t]` has the rows that were measured within task t."""
    lowest = _lowest(R, during)
    worst = [min(row[old] for row in lowest[old + 1 :]) for old in range(len(R) - 1)]
    return (sum(worst) + R[-1][-1]) / len(R)


def gap(R: Matrix, during: Sequence[Matrix]) -> float:
    """The stability gap: the mean drop from just before a switch to the next task's lowest."""
    lowest = _lowest(R, during)
    drops = [sum(R[t - 1][old] - lowest[t][old] for old in range(t)) / t for t in range(1, len(R))]
    return sum(drops) / len(drops)


def _lowest(R: Matrix, during: Sequence[Matrix]) -> list[list[float]]:
    within = zip_longest(during, R, fillvalue=())
    return [
        [min(row[old] for row in [*rows, end]) for old in range(t)] for t, (rows, end) in enumerate(within)
    ]


def h_score(features: ArrayLike, labels: ArrayLike) -> float:
    """Transferability tr(cov(f)⁺ cov(E[f|y])) of `features` (n, d) to `labels` (n,).

    It lies between 0 and classes - 1, and reaches the top whatever the features once their rank is
    n - 1, so keep n well above d.
    """
    values, names = np.asarray(features, dtype=np.float64), np.asarray(labels)
    if values.ndim != 2 or names.shape != values.shape[:1] or len(values) < 2:
        raise ValueError(f"need features (n, d) and labels (n,), n > 1; got {values.shape}, {names.shape}")
    if not np.isfinite(values).all():
        raise ValueError("features must be finite")
    _, classes, counts = np.unique(names, return_inverse=True, return_counts=True)
    # Subtracting a row first makes constant features exactly zero, not rounding noise of full rank.
    centred = values - values[0]
    centred -= centred.mean(axis=0)
    sums = np.add.reduceat(centred[np.argsort(classes, kind="stable")], counts.cumsum() - counts)
    precision = np.linalg.pinv(centred.T @ centred, rcond=1e-10, hermitian=True)
    return float(((sums @ precision * sums).sum(axis=1) / counts).sum())


def _lower(R: Matrix) -> np.ndarray:
    """The matrix with zeros above the diagonal."""
    tasks = len(R)
    if tasks == 0:
        raise ValueError("the accuracy matrix is empty")
    lower = np.zeros((tasks, tasks))
    for task, row in enumerate(R):
        if not hasattr(row, "__len__") or not task < len(row) <= tasks:
            raise ValueError(f"row {task} of the accuracy matrix needs {task + 1} to {tasks} entries")
        lower[task, : task + 1] = row[: task + 1]
    return lower


def _mean(values: Sequence[float] | np.ndarray) -> float:
    return float(np.mean(values)) if len(values) else float("nan")
