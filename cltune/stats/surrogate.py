"""Which keys matter in a sampled search, from a model of the trials' scores that must first prove itself."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

FEWEST_TRIALS = 15
POOREST_FIT = 0.5
FOLDS = 5


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A model of the trials' scores.

    fit: R² on held-out trials. withheld: why there is nothing more to show, or empty.
    importance: by key, the held-out R² lost by shuffling it, halved so that it estimates the share of the
        variance between trials that involves the key.
    dependence: by key, some of its ranks and the predicted score at each, averaged over the other keys.
    """

    trials: int
    fit: float = math.nan
    withheld: str = ""
    importance: tuple[float, ...] = ()
    dependence: tuple[tuple[np.ndarray, np.ndarray], ...] = ()


def fit_surrogate(ranks: np.ndarray, scores: np.ndarray) -> Surrogate:
    """ranks: (trials, keys). Trees see only the order of values, so ranks serve ranges and choices alike."""
    if len(scores) < FEWEST_TRIALS:
        return Surrogate(len(scores), withheld=f"it needs {FEWEST_TRIALS} whole trials")
    if np.ptp(scores) == 0:
        return Surrogate(len(scores), withheld="every trial scored the same")

    from sklearn.ensemble import GradientBoostingRegressor
    from sklearn.inspection import partial_dependence, permutation_importance
    from sklearn.model_selection import KFold, cross_val_predict

    model = GradientBoostingRegressor(n_estimators=60, learning_rate=0.15, min_samples_leaf=2, random_state=0)
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    fit = float(1 - np.mean((cross_val_predict(model, ranks, scores, cv=folds) - scores) ** 2) / scores.var())
    if fit < POOREST_FIT:
        return Surrogate(len(scores), fit, f"its cross-validated R² is below {POOREST_FIT}")
    added_error = np.zeros(ranks.shape[1])
    shuffle = partial(permutation_importance, scoring="neg_mean_squared_error", random_state=0)
    for seen, held in folds.split(ranks):
        lost = shuffle(model.fit(ranks[seen], scores[seen]), ranks[held], scores[held]).importances_mean
        # A shuffle within a small fold leaves one trial in n with its own value.
        added_error += lost * len(held) / (len(held) - 1) / FOLDS
    model, dependence = model.fit(ranks, scores), []
    for key in range(ranks.shape[1]):
        curve = partial_dependence(
            model, ranks, [key], percentiles=(0, 1), grid_resolution=20, method="brute"
        )
        dependence.append((curve["grid_values"][0].round().astype(int), curve["average"][0]))
    importance = tuple((added_error / (2 * scores.var())).tolist())
    return Surrogate(len(scores), fit, "", importance, tuple(dependence))
