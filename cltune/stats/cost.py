"""What an arm's result cost, what a smaller search would have found, and what its objectives trade off."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaln

from cltune.report.arms import ArmRuns
from cltune.report.rows import count_status, finished
from cltune.results.scores import score_of, validation_column
from cltune.results.stages import FRESH


@dataclass(frozen=True)
class Cost:
    """Totals over an arm's tuning and scoring runs, those on fresh draws aside.

    undiverged_steps: the updates had no run diverged. Such a run is charged like a complete one of its order
        and sizes, or failing that like the median complete one of its stage. NaN if that stage has none.
    """

    runs: int
    diverged: int
    steps: float
    seconds: float
    undiverged_steps: float


def total_cost(arm: ArmRuns) -> Cost:
    rows = _charged(arm)
    known = min(len(rows), 1)  # an outside trainer may not say what its runs cost
    spent = (
        rows["cost_steps"].sum(min_count=known),
        rows["cost_seconds"].sum(min_count=known),
        rows["full_steps"].sum(skipna=False),
    )
    return Cost(len(rows), count_status(rows, "diverged"), *spent)


def expected_best(arm: ArmRuns) -> pd.DataFrame:
    """The test `score` of the trial chosen on validation data among `trials`, and their `steps` per draw.

    Grid, random and QMC trials could have come in any order, so this is the mean over all subsets of that
    size. TPE's depend on those before, so it is the best so far. A diverged run is charged in full.
    A restricted protocol or an uneven search has one row: all it spent, and what it got.
    """
    runs = finished(arm.chosen_runs)
    if runs.empty:
        return pd.DataFrame(columns=["trials", "steps", "score"])
    rows = _charged(arm)
    steps = rows["full_steps"].fillna(rows["cost_steps"])
    if arm.info.protocol != "whole" or arm.uneven:
        return pd.DataFrame(
            {"trials": [arm.budget], "steps": steps.sum() / len(runs), "score": runs[arm.score].mean()}
        )
    scores = arm.ranking[arm.score].to_numpy()
    if arm.info.sampler == "tpe":
        sizes = np.arange(1, len(scores) + 1)
        best = scores[np.minimum.accumulate(np.argsort(arm.ranking.index))]
        spent = steps.groupby(rows["trial"]).sum().cumsum()[arm.ranking.index.sort_values()].to_numpy() / len(
            runs
        )
    else:
        sizes = np.unique(np.geomspace(1, len(scores), 60).round().astype(int))
        best = np.array([_chance_of_winning(len(scores), int(size)) @ scores for size in sizes])
        # Pruned trials are part of the price of the whole ones.
        spent = sizes * steps.sum() / len(finished(arm.search))
    return pd.DataFrame({"trials": sizes, "steps": spent, "score": best})


def default_steps(arm: ArmRuns) -> float:
    """The updates of one run at the default setting, a diverged one charged in full."""
    rows = _charged(arm)
    own = rows[rows["trial"] == arm.default_trial]
    return float(own["full_steps"].fillna(own["cost_steps"]).mean())


def pareto_front(arm: ArmRuns) -> pd.DataFrame:
    """The trials that no other beats on every validation objective, in the order of the first."""
    objectives = arm.info.objectives
    trials = arm.ranking
    trials = trials.dropna(subset=[validation_column(name) for name in objectives])
    merit = np.column_stack(
        [score_of(name).direction * arm.values(name)[trials.index] for name in objectives]
    )
    beaten = [((merit >= own).all(axis=1) & (merit > own).any(axis=1)).any() for own in merit]
    return trials[~np.array(beaten, dtype=bool)]


def _charged(arm: ArmRuns) -> pd.DataFrame:
    """The rows that cost something, with `full_steps`: see `Cost.undiverged_steps`."""
    rows = finished(arm.rows[~arm.rows["stage"].isin(FRESH)])
    diverged, spent = rows["status"] == "diverged", rows["cost_steps"]
    complete = spent.where(~diverged & (spent > 0))
    # An order decides how its tasks fall into batches. Weights, rates and seeds change no count.
    alike = [
        "stage",
        "order",
        *(key for key in arm.keys if not key.startswith(("lambda.", "weighting.", "train.lr"))),
    ]
    usual = complete.groupby([rows[key].astype(str) for key in alike]).transform("median")
    usual = usual.fillna(complete.groupby(rows["stage"]).transform("median"))
    return rows.assign(full_steps=spent.where(~diverged, np.maximum(spent, usual)))


def _chance_of_winning(total: int, drawn: int) -> np.ndarray:
    """By rank from the best: the chance of being the best of `drawn` trials taken without replacement."""
    worse = np.arange(total - 1, drawn - 2, -1)
    log_ways = gammaln(worse + 1) - gammaln(worse - drawn + 2)
    ways = np.exp(log_ways - log_ways.max())
    return np.pad(ways / ways.sum(), (0, drawn - 1))
