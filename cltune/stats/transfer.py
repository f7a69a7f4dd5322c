"""What is lost when a setting is tuned on one order, or one seed, and used on another."""

import numpy as np

from cltune.report.arms import ArmRuns
from cltune.report.rows import DRAW, comparable, finished
from cltune.results.ranking import best_first, ranking_value
from cltune.results.scores import score_of, validation_column
from cltune.stats.intervals import Estimate

MOST_GROUPS = 200  # the pairs of them grow with the square


def transfer_loss(arm: ArmRuns, axis: str) -> Estimate | None:
    """Test points lost against tuning on that other one itself. None without two of each to compare."""
    runs = finished(arm.search)
    runs = runs[runs["trial"].isin(arm.trials.index[arm.trials["whole"]])]
    runs = runs[runs[axis].isin(runs[axis].unique()[:MOST_GROUPS])]
    if min(runs["trial"].nunique(), runs[axis].nunique()) < 2 or arm.uneven:
        return None
    from sklearn.model_selection import LeaveOneGroupOut

    column, groups = validation_column(arm.objective), runs[axis].astype(str)
    scores = score_of(arm.score).direction * comparable(runs, arm.score).to_numpy()
    table = runs.assign(score=scores, group=groups).pivot_table("score", "trial", "group")
    chosen = {}
    for _, alone in LeaveOneGroupOut().split(runs, groups=groups):
        by_trial: dict[int, list[tuple[str, float]]] = {}
        for trial, status, value in runs.iloc[alone][["trial", "status", column]].to_numpy():
            by_trial.setdefault(trial, []).append((status, value))
        values = {trial: ranking_value(column, by_trial[trial]) for trial in sorted(by_trial)}
        chosen[groups.iloc[alone[0]]] = best_first(column, values)[0]
    # Row: tuned on. Column: used on.
    used = table.loc[[chosen[group] for group in table.columns]].to_numpy()
    return _mean_off_diagonal(used.diagonal() - used)


def worst_order(arm: ArmRuns) -> tuple[str, float, str] | None:
    """The chosen setting's worst order in tuning, its mean score, and one of its runs.

    It is on validation data, so that the dashboard, which shows no test score, says the same as the report.
    """
    runs = finished(arm.chosen_runs)
    means = comparable(runs, validation_column(arm.score)).groupby(level=DRAW[1]).mean().dropna()
    if len(means) < 2:
        return None
    order = (score_of(arm.score).direction * means).idxmin()
    return order, float(means[order]), runs.loc[runs["order"] == order, "run"].iloc[0]


def _mean_off_diagonal(losses: np.ndarray) -> Estimate:
    """Pairs that share a group are dependent, so the error comes from leaving out each group in turn."""
    count = len(losses)
    mean = float(losses.sum()) / (count * (count - 1))
    if count < 3:
        return Estimate(mean, 0, 0)
    without = (losses.sum() - losses.sum(axis=0) - losses.sum(axis=1)) / ((count - 1) * (count - 2))
    return Estimate(mean, 0, 0, ((float(without.var()) * (count - 1), count - 1.0),))
