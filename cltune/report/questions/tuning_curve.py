"""What would a smaller search have found?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import gammaln

from cltune.report.figures.axes import axis, log_axis, score_title
from cltune.report.figures.canvas import Figure, Spec, hover
from cltune.report.figures.marks import legend_key, marker, series
from cltune.report.questions.cost import charged, trials_tried
from cltune.report.questions.scores import search_scores
from cltune.report.wording import chosen_on, counted, number
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import score_name
from cltune.results.table import finished


def expected_best(arm: ArmRuns) -> pd.DataFrame:
    """The test `score` of the trial chosen on validation data among `trials`, and their `steps` per draw.

    Grid, random and QMC trials could have come in any order, so this is the mean over all subsets of that
    size. TPE's depend on those before, so it is the best so far. A diverged run is charged in full.
    A restricted protocol or a race has one row: all it spent, and what it got.
    """
    runs = finished(arm.chosen_runs)
    if runs.empty:
        return pd.DataFrame(columns=["trials", "steps", "score"])
    rows = charged(arm)
    steps = rows["full_steps"].fillna(rows["cost_steps"])
    if arm.info.protocol != "whole" or arm.raced:
        return pd.DataFrame(
            {"trials": [trials_tried(arm)], "steps": steps.sum() / len(runs), "score": runs[arm.score].mean()}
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
    rows = charged(arm)
    own = rows[rows["trial"] == arm.default_trial]
    return float(own["full_steps"].fillna(own["cost_steps"]).mean())


def _chance_of_winning(total: int, drawn: int) -> np.ndarray:
    """By rank from the best: the chance of being the best of `drawn` trials taken without replacement."""
    worse = np.arange(total - 1, drawn - 2, -1)
    log_ways = gammaln(worse + 1) - gammaln(worse - drawn + 2)
    ways = np.exp(log_ways - log_ways.max())
    return np.pad(ways / ways.sum(), (0, drawn - 1))


def expected_best_plot(group: Group) -> Iterator[Figure]:
    curves = {arm: curve for arm in group.arms if (curve := expected_best(arm))["steps"].sum() > 0}
    if not any(arm.keys for arm in curves):
        return
    data = []
    for arm, curve in curves.items():
        texts = [
            hover(f"{arm.name}, {counted(trials, 'trial')}: {number(score)}")
            for trials, score in zip(curve["trials"], curve["score"], strict=True)
        ]
        dots = marker(arm, size=8 if len(curve) == 1 else 5 if len(curve) < 15 else 3)
        data.append(series(arm, curve["steps"], curve["score"], marker=dots, hovertext=texts))
        if arm.keys and arm.default_trial is not None:
            star: Spec = {"marker": marker(arm, size=9) | {"symbol": "star-open"}, "showlegend": False}
            data.append(series(arm, [default_steps(arm)], [search_scores(arm)["default"]], "markers", **star))
    if len(data) > len(curves):
        data.append(legend_key("default, untuned", symbol="star-open", size=9))
    caption = (
        f"Expected test {score_name(group.score)} of the trial that is best on {chosen_on(curves)}, among "
        "ever more trials taken at random from the search; for TPE, its best so far. These are the runs "
        "of tuning, and diverged ones are charged in full."
    )
    x = log_axis("updates per seed and order", (value for trace in data for value in trace["x"] if value))
    yield Figure("expected-best", caption, data, x, axis(score_title(group.score)))
