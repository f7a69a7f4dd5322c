"""Which keys matter in a sampled search, from a model of the trials' scores that must first prove itself."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from cltune.report.arms import ArmRuns
from cltune.report.rows import Level, in_order

FEWEST_TRIALS = 15
POOREST_FIT = 0.5
FOLDS = 5


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A model of an arm's scores.

    fit: R² on held-out trials. withheld: why there is nothing more to show, or empty.
    importance: by key, the held-out R² lost by shuffling it, halved so that it estimates the share of the
        variance between trials that involves the key.
    dependence: by key, the predicted score at each of its values, averaged over the other keys.
    """

    arm: ArmRuns
    trials: int
    fit: float = math.nan
    withheld: str = ""
    importance: dict[str, float] = field(default_factory=dict)
    dependence: dict[str, pd.Series] = field(default_factory=dict)


def fit_surrogate(arm: ArmRuns) -> Surrogate | None:
    """The model, or None where the exact shares say it all: on a grid, or with one key."""
    if arm.info.gridded or len(arm.keys) < 2 or arm.info.protocol != "whole":
        return None
    trials = arm.ranking.dropna(subset=[arm.score]).sort_index()
    scores = trials[arm.score].to_numpy()
    if len(trials) < FEWEST_TRIALS:
        return Surrogate(arm, len(trials), withheld=f"it needs {FEWEST_TRIALS} whole trials")
    if np.ptp(scores) == 0:
        return Surrogate(arm, len(trials), withheld="every trial scored the same")

    from sklearn.ensemble import GradientBoostingRegressor
    from sklearn.inspection import partial_dependence, permutation_importance
    from sklearn.model_selection import KFold, cross_val_predict

    # Trees see only the order of a key's values, so ranks serve for log ranges and choices alike.
    levels: dict[str, list[Level]] = {key: in_order(trials[key]) for key in arm.keys}
    ranks = 1.0 * np.column_stack([pd.Index(levels[key]).get_indexer(trials[key]) for key in arm.keys])
    model = GradientBoostingRegressor(n_estimators=60, learning_rate=0.15, min_samples_leaf=2, random_state=0)
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    fit = float(1 - np.mean((cross_val_predict(model, ranks, scores, cv=folds) - scores) ** 2) / scores.var())
    if fit < POOREST_FIT:
        return Surrogate(arm, len(trials), fit, f"its cross-validated R² is below {POOREST_FIT}")
    added_error = np.zeros(len(arm.keys))
    shuffle = partial(permutation_importance, scoring="neg_mean_squared_error", random_state=0)
    for seen, held in folds.split(ranks):
        lost = shuffle(model.fit(ranks[seen], scores[seen]), ranks[held], scores[held]).importances_mean
        # A shuffle within a small fold leaves one trial in n with its own value.
        added_error += lost * len(held) / (len(held) - 1) / FOLDS
    importance = dict(zip(arm.keys, (added_error / (2 * scores.var())).tolist(), strict=True))
    model, dependence = model.fit(ranks, scores), {}
    for column, key in enumerate(arm.keys):
        curve = partial_dependence(
            model, ranks, [column], percentiles=(0, 1), grid_resolution=20, method="brute"
        )
        values = [levels[key][round(rank)] for rank in curve["grid_values"][0]]
        dependence[key] = pd.Series(curve["average"][0], index=pd.Index(values, dtype=object))
    return Surrogate(arm, len(trials), fit, "", importance, dependence)
