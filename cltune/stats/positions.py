"""Which classes hurt a score when they come in the first or the last task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

FEWEST_ORDERS = 10
_PENALTIES = np.logspace(-1, 3, 9)
_SHUFFLES = 399
_FOLDS = 10

ClassOrder = Sequence[Sequence[str]]
Position = Literal["first", "last"]
_TASK_AT: dict[Position, int] = {"first": 0, "last": -1}


@dataclass(frozen=True)
class HarmfulClass:
    """A class in a position. points: how much worse the `orders` that have it there scored than the rest."""

    name: str
    position: Position
    points: float
    orders: int


@dataclass(frozen=True)
class PositionFit:
    """A ridge fit of the score to the classes of the first and the last task.

    r2: on held-out orders. predicts: that is above 0, and the fit beats those to shuffled scores.
    harmful: the worst first. Empty unless it predicts, and also where no one class stands out.
    """

    r2: float
    predicts: bool
    harmful: tuple[HarmfulClass, ...]
    orders: int


def position_fit(
    scores: np.ndarray, class_orders: Sequence[ClassOrder], level: float = 0.95, direction: int = 1
) -> PositionFit | None:
    """The fit, or None with under ten distinct orders or with nothing that varies.

    direction: 1 if more is better, and -1 if less is.
    """
    # Here, as scikit-learn takes a second to import.
    from sklearn.linear_model import Ridge, RidgeCV
    from sklearn.metrics import r2_score
    from sklearn.model_selection import KFold, cross_val_predict

    orders, y = _by_order(direction * np.asarray(scores, dtype=float), class_orders)
    placed, x = _features(orders)
    if len(orders) < FEWEST_ORDERS or not placed or np.ptp(y) < 1e-9:
        return None
    folds = KFold(_FOLDS, shuffle=True, random_state=0)
    r2 = float(r2_score(y, cross_val_predict(RidgeCV(_PENALTIES), x, y, cv=folds)))
    # The first column has the true scores, and the others show what a fit finds where there is nothing.
    shuffled = np.random.default_rng(0).permuted(np.tile(y[:, None], _SHUFFLES), axis=0)
    targets = np.column_stack([y, shuffled])
    tuned = RidgeCV(_PENALTIES, alpha_per_target=True).fit(x, targets)
    if r2 <= 0 or not _stands_out(tuned.best_score_[0], tuned.best_score_[1:], level):
        return PositionFit(r2, False, (), len(orders))
    harms = -Ridge(tuned.alpha_[0]).fit(x, targets).coef_
    harms /= harms.std(axis=0)
    # Against each shuffle's largest harm, since some class always looks the worst.
    largest = harms[1:].max(axis=1)
    named = [
        HarmfulClass(name, position, float(y[there == 0].mean() - y[there == 1].mean()), int(there.sum()))
        for (name, position), there, harm in zip(placed, x.T, harms[0], strict=True)
        if _stands_out(harm, largest, level)
    ]
    harmful = sorted((found for found in named if found.points > 0), key=lambda found: -found.points)
    return PositionFit(r2, True, tuple(harmful), len(orders))


def _by_order(scores: np.ndarray, class_orders: Sequence[ClassOrder]) -> tuple[list[ClassOrder], np.ndarray]:
    """The distinct orders, sorted, and each one's mean score. A repeat would not be held out."""
    if not np.isfinite(scores).all():
        raise ValueError("Each draw needs a finite score.")
    found: dict[tuple[tuple[str, ...], ...], list[float]] = {}
    for order, score in zip(class_orders, scores, strict=True):
        found.setdefault(tuple(tuple(sorted(task)) for task in order), []).append(score)
    orders = sorted(found)
    return list(orders), np.array([np.mean(found[order]) for order in orders])


def _features(orders: list[ClassOrder]) -> tuple[list[tuple[str, Position]], np.ndarray]:
    """Each class and position that only some orders have, and a column that is 1 for those orders."""
    has = [{(name, position) for position, at in _TASK_AT.items() for name in order[at]} for order in orders]
    placed = [pair for pair in sorted(set().union(*has)) if not all(pair in own for own in has)]
    return placed, np.array([[pair in own for pair in placed] for own in has], dtype=float)


def _stands_out(value: float, by_chance: np.ndarray, level: float) -> bool:
    """Whether a permutation test finds the value too large for chance."""
    return bool((1 + np.count_nonzero(by_chance >= value)) / (1 + len(by_chance)) <= 1 - level)
