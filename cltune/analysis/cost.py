"""What an arm's result cost, what a smaller search would have found, and what its objectives trade off."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaln

from cltune.analysis.arms import DRAW, FLATTERED_BY_DIVERGENCE, Arm, finished, validation_column
from cltune.analysis.wording import direction


@dataclass(frozen=True)
class Cost:
    """Totals over an arm's tuning and scoring runs, confirmation aside.

    undiverged_steps: the updates had no run stopped early, taking each diverged run to cost as much as the
        median complete one of its stage. NaN if no run of that stage is complete.
    """

    runs: int
    diverged: int
    steps: float
    seconds: float
    undiverged_steps: float


def total_cost(arm: Arm) -> Cost:
    rows = finished(arm.rows[arm.rows["stage"] != "confirm"])
    diverged = rows["status"] == "diverged"
    spent = rows["cost_steps"]
    usual = spent.where(~diverged & (spent > 0)).groupby(rows["stage"]).transform("median")
    undiverged = spent.where(~diverged, np.maximum(spent, usual)).sum(skipna=False)
    return Cost(len(rows), int(diverged.sum()), spent.sum(), rows["cost_seconds"].sum(), undiverged)


def expected_best(arm: Arm) -> pd.DataFrame:
    """The test `score` of the trial chosen on validation data among `trials`, and their `steps` per draw.

    Grid, random and QMC trials could have come in any order, so this is the mean over all subsets of that
    size. TPE's depend on those before, so it is the best so far. A diverged run is charged in full.
    A restricted protocol has one row: all it spent, and what it got.
    """
    rows = finished(arm.rows[arm.rows["stage"] != "confirm"])
    if finished(arm.chosen_runs).empty:
        return pd.DataFrame(columns=["trials", "steps", "score"])
    cost = total_cost(arm)
    steps = np.fmax(cost.undiverged_steps, cost.steps)
    if arm.info.protocol != "whole":
        runs = finished(arm.chosen_runs)
        trials = max(arm.stage("tuning")["trial"].nunique(), 1)
        return pd.DataFrame({"trials": [trials], "steps": steps / len(runs), "score": runs[arm.score].mean()})
    scores = arm.ranking[arm.score].to_numpy()
    sizes = np.arange(1, len(scores) + 1)
    if arm.info.sampler == "tpe":
        best = scores[np.minimum.accumulate(np.argsort(arm.ranking.index))]
    else:
        sizes = np.unique(np.geomspace(1, len(scores), 60).round().astype(int))
        best = np.array([_chance_of_winning(len(scores), int(size)) @ scores for size in sizes])
    # Pruned and repeated trials are part of the price of the whole ones.
    whole_trials = len(finished(arm.search)) / len(rows.drop_duplicates(DRAW))
    per_trial = steps / len(rows.drop_duplicates(DRAW)) / whole_trials
    return pd.DataFrame({"trials": sizes, "steps": sizes * per_trial, "score": best})


def pareto_front(arm: Arm) -> pd.DataFrame:
    """The trials that no other beats on every validation objective, in the order of the first."""
    objectives = arm.info.objectives
    trials = arm.ranking
    if set(objectives) & set(FLATTERED_BY_DIVERGENCE):
        trials = trials[trials["diverged"] == 0]
    trials = trials.dropna(subset=[validation_column(name) for name in objectives])
    merit = np.column_stack([direction(name) * trials[validation_column(name)] for name in objectives])
    beaten = [((merit >= own).all(axis=1) & (merit > own).any(axis=1)).any() for own in merit]
    return trials[~np.array(beaten, dtype=bool)]


def _chance_of_winning(total: int, drawn: int) -> np.ndarray:
    """By rank from the best: the chance of being the best of `drawn` trials taken without replacement."""
    worse = np.arange(total - 1, drawn - 2, -1)
    log_ways = gammaln(worse + 1) - gammaln(worse - drawn + 2)
    ways = np.exp(log_ways - log_ways.max())
    return np.pad(ways / ways.sum(), (0, drawn - 1))
