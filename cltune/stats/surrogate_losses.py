"""What a key's being off the winner loses in a sampled search, from a Gaussian process of the trials' scores.

A sampler varies every key at once, so no trial differs from the winner in one key alone.
"""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree

from cltune.stats.intervals import ALPHA, Interval
from cltune.stats.surrogate import FEWEST_TRIALS, POOREST_FIT

if TYPE_CHECKING:
    from sklearn.gaussian_process import GaussianProcessRegressor

# It takes more trials to place a cliff than to follow a slope.
_TRIALS_FOR_A_KEY, _TRIALS_WITH_A_CLIFF = 10, 50
# The cost is cubic. So many trials choose the kernel, and so many inform the predictions.
_MOST_FOR_KERNEL, _MOST_TRIALS = 100, 400
_CANDIDATES, _SURFACES, _NEIGHBOURS = 60, 2000, 6


@dataclass(frozen=True, eq=False)
class _Model:
    """A smooth surface, and a cliff of divergence, which no one kernel could suit as well.

    x, scores: the trials, with standardised (validation, test) scores. fallen: those beyond the cliff.
    process: of the others. misses: their errors when held out, in the deviations that the process expected.
    """

    x: np.ndarray
    scores: np.ndarray
    fallen: np.ndarray
    process: "GaussianProcessRegressor"
    misses: np.ndarray

    def risk(self, points: np.ndarray) -> np.ndarray:
        """The share of each point's neighbours that have fallen. The nearer count for more."""
        distances, nearest = KDTree(self.x).query(points, 2 * _NEIGHBOURS)
        return np.average(self.fallen[nearest], axis=1, weights=1 / (distances + 1e-9) ** 2)

    def surfaces(self, points: np.ndarray) -> np.ndarray:
        """Plausible true scores, as (validation or test, surfaces, points)."""
        random = np.random.default_rng(0)
        mean, covariance = self.process.predict(points, return_cov=True)
        noise = self.process.kernel_.k2.noise_level
        values, vectors = np.linalg.eigh(covariance[..., 0] - noise * np.eye(len(points)))
        errors = random.normal(size=(_SURFACES, len(points))) * np.sqrt(values.clip(0)) @ vectors.T
        # The process is doubted where it has been wrong.
        nearest = KDTree(self.x[~self.fallen]).query(points, _NEIGHBOURS)[1]
        smooth = mean.T[:, None] + errors * np.abs(self.misses[nearest]).max(axis=1).clip(1)
        falls = random.uniform(size=(_SURFACES, 1)) < self.risk(points)
        floor = self.scores.min(axis=0)[:, None, None]
        return np.where(falls, floor, smooth)


def surrogate_losses(
    x: np.ndarray, validation: np.ndarray, test: np.ndarray, winner: int, steps: np.ndarray
) -> list[tuple[Interval, Interval] | None] | None:
    """For each column, the test score lost a step off the winner on the worse side: (held, retuned).

    x: (trials, columns), with amounts as logarithms and choices as 0 or 1. More score is better.
    steps: for each column, or NaN. A column gets None if it has no step, or a step leaves the values tried.
    The whole is None unless the model predicts held-out trials. Beside a cliff, a loss is either small or
    large: its interval spans both, and its value is only the likelier.
    """
    scores, steps = np.column_stack([validation, test]), np.asarray(steps, dtype=float)
    known = np.isfinite(scores).all(axis=1) & np.isfinite(x).all(axis=1)
    fewest = max(FEWEST_TRIALS, _TRIALS_FOR_A_KEY * np.isfinite(steps).sum())
    if not known[winner] or known.sum() < fewest or not np.ptp(scores[known], axis=0).all():
        return None
    # The winner is the origin, and each column spans one unit.
    spans = np.ptp(x[known], axis=0)
    spans[spans == 0] = 1
    x, scores, steps = (x[known] - x[winner]) / spans, scores[known], steps / spans
    unit = scores[:, 1].std()
    if not (model := _fit(x, (scores - scores.mean(axis=0)) / scores.std(axis=0))):
        return None
    tried = steps <= np.minimum(-x.min(axis=0), x.max(axis=0)) + 1e-9
    return [_losses(model, key, step, unit) if tried[key] else None for key, step in enumerate(steps)]


def _fit(x: np.ndarray, scores: np.ndarray) -> _Model | None:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    kept = np.random.default_rng(0).permutation(len(x))[:_MOST_TRIALS]
    x, scores = x[kept], scores[kept]
    # Trials that diverged all score at chance.
    fallen = scores[:, 0] < scores[:, 0].min() + 0.01 * np.ptp(scores[:, 0])
    fallen &= fallen.sum() > 1
    if (~fallen).sum() < FEWEST_TRIALS or (fallen.any() and len(x) < _TRIALS_WITH_A_CLIFF):
        return None
    places, heights = x[~fallen], scores[~fallen]
    shape = Matern(np.full(x.shape[1], 0.5), (0.05, 20), nu=1.5)
    kernel = ConstantKernel(1, (0.01, 100)) * shape + WhiteKernel(0.05, (1e-5, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a key without effect reaches its bound
        first = GaussianProcessRegressor(kernel).fit(places[:_MOST_FOR_KERNEL], heights[:_MOST_FOR_KERNEL, 1])
    # Leave-one-out errors in closed form: Rasmussen and Williams, equation 5.12.
    precision = np.linalg.inv(first.kernel_(places))
    errors = precision @ heights / precision.diagonal()[:, None]
    if (1 - (errors**2).mean(axis=0) / heights.var(axis=0).clip(1e-12)).min() < POOREST_FIT:
        return None
    process = GaussianProcessRegressor(first.kernel_, optimizer=None).fit(places, heights)
    return _Model(x, scores, fallen, process, errors[:, 1] * np.sqrt(precision.diagonal()))


def _losses(model: _Model, key: int, step: float, unit: float) -> tuple[Interval, Interval]:
    origin = np.zeros((1, model.x.shape[1]))
    sides = []
    for value in (-step, step):
        # Retuning chooses among the other keys' values as they were tried together. The winner's come first.
        points = np.vstack([origin, model.x])
        points[:, key] = value
        height = model.process.predict(points)[:, 0] - model.scores[:, 0].min()
        promising = np.argsort(-height * (model.risk(points) < 1))
        # Among many trials the best lie close together, so they are thinned out.
        promising = promising[:: max(len(promising) // _CANDIDATES // 2, 1)][:_CANDIDATES]
        sides.append(points[[0, *promising]])
    validation, test = model.surfaces(np.vstack([origin, *sides]))
    lost = unit * (test[:, :1] - test[:, 1:]).reshape(_SURFACES, 2, -1)
    merits = validation[:, 1:].reshape(lost.shape)
    retuned = np.take_along_axis(lost, merits.argmax(axis=2, keepdims=True), axis=2)[..., 0]
    return _interval(lost[..., 0].max(axis=1)), _interval(retuned.max(axis=1))


def _interval(losses: np.ndarray) -> Interval:
    return Interval(*np.quantile(losses, [0.5, ALPHA / 2, 1 - ALPHA / 2]).tolist())
