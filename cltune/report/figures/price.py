"""Scores against what they cost."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from cltune.report.arms import ArmRuns
from cltune.report.figures.axes import axis, log_axis, row_axis, score_title
from cltune.report.figures.canvas import Figure, Spec, file_name, hover
from cltune.report.figures.marks import bars, colour, legend_key, marker, series, whiskers
from cltune.report.groups import Group
from cltune.report.rows import finished, is_weight
from cltune.report.wording import chosen_on, counted, headline_runs, number, setting_text
from cltune.results.scores import score_name, validation_column
from cltune.stats.cost import default_steps, expected_best, pareto_front, total_cost


def total_cost_plot(group: Group) -> Iterator[Figure]:
    data, places = [], []
    costs = {arm: total_cost(arm) for arm in group.arms if arm in group.ranked}
    costs = {arm: cost for arm, cost in costs.items() if cost.steps > 0}
    for arm, cost in costs.items():
        score, sd = arm.headline_score, arm.headline[group.score].std()
        text = f"{arm.name}: {score:.2f} for {cost.steps:,.0f} updates, {cost.diverged}/{cost.runs} diverged"
        # Hollow, because arms with equal budgets often land on one spot.
        ring = marker(arm, hollow=True, size=9) | {"line": {"width": 1.5}}
        extras: Spec = {"marker": ring, "error_y": whiskers([sd], colour(arm)), "hovertext": hover(text)}
        data.append(series(arm, [cost.steps], [score], "markers", **extras))
        if cost.undiverged_steps > cost.steps:
            ends = marker(arm) | {"symbol": "line-ns-open", "size": [0, 7], "opacity": 1}
            style: Spec = {"marker": ends, "line": {"dash": "dot", "width": 1}, "showlegend": False}
            data.append(series(arm, [cost.steps, cost.undiverged_steps], [score] * 2, **style))
        places += [cost.steps, cost.undiverged_steps]
    if not costs:
        return
    caption = (
        f"Test {score_name(group.score)} (mean ± sd of {headline_runs(list(costs))}) against all the "
        "updates an arm needed, tuning included and fresh draws aside."
    )
    if len(data) > len(costs):
        data.append(legend_key("had none diverged", symbol="line-ns-open"))
        caption += " A run counts up to where its loss stopped being finite, though a stack computes on."
    yield Figure("cost", caption, data, log_axis("total updates", places), axis(score_title(group.score)))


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
            data.append(series(arm, [default_steps(arm)], [arm.search_scores["default"]], "markers", **star))
    if len(data) > len(curves):
        data.append(legend_key("default, untuned", symbol="star-open", size=9))
    caption = (
        f"Expected test {score_name(group.score)} of the trial that is best on {chosen_on(curves)}, among "
        "ever more trials taken at random from the search; for TPE, its best so far. These are the runs "
        "of tuning, and diverged ones are charged in full."
    )
    x = log_axis("updates per seed and order", (value for trace in data for value in trace["x"] if value))
    yield Figure("expected-best", caption, data, x, axis(score_title(group.score)))


def time_overhead(group: Group) -> Iterator[Figure]:
    quartiles = {arm: _timed(arm).quantile([0.25, 0.5, 0.75]).to_numpy() for arm in group.arms}
    arms = [arm for arm, seconds in quartiles.items() if seconds[1] > 0]
    if len(arms) < 2:
        return
    low, median, high = np.transpose([quartiles[arm] for arm in arms])
    spread = whiskers(high - median, "#222") | {"arrayminus": median - low}
    data = [bars(median, list(map(colour, arms))) | {"error_x": spread, "hoverinfo": "x"}]
    changes = [f" {seconds / median[0] - 1:+z.0%}" for seconds in median[1:]]
    texts = {"type": "scatter", "mode": "text", "x": high[1:], "y": np.arange(1, len(arms)), "text": changes}
    caption = (
        f"Time of a complete run: the median with its quartiles, and the change from {arms[0].name}. It is "
        "over all tuning runs where only λ was searched, and else over those of the headline score. Runs "
        "that shared training report the same time, so this cannot show the EMA's overhead. So do runs in "
        "one stack: time a weighting with --stack 1 on an idle machine."
    )
    data.append(texts | {"textposition": "middle right", "hoverinfo": "skip"})
    x = axis("seconds per run", range=[0, 1.22 * high.max()])
    yield Figure("time", caption, data, x, row_axis([arm.name for arm in arms]), 80 + 22 * len(arms))


def _timed(arm: ArmRuns) -> pd.Series:
    """A loss weight changes no arithmetic, so a search over weights alone gives many timings of one thing."""
    rows = arm.search if len(arm.search) and all(map(is_weight, arm.keys)) else arm.headline
    return rows.loc[rows["status"] == "complete", "seconds"]


def pareto_plots(group: Group) -> Iterator[Figure]:
    """One for each pair of objectives that an arm has."""
    arms = [arm for arm in group.arms if len(arm.info.objectives) > 1 and not finished(arm.search).empty]
    fronts = {arm: pareto_front(arm) for arm in arms}
    for up, across in dict.fromkeys(pair for arm in arms for pair in combinations(arm.info.objectives, 2)):
        data = []
        for arm in arms:
            if {up, across} <= set(arm.info.objectives):
                beaten = arm.ranking.drop(fronts[arm].index)
                faint = {"marker": marker(arm, hollow=True, size=5), "opacity": 0.6, "showlegend": False}
                data += [
                    _trial_marks(arm, beaten, across, up) | faint,
                    _trial_marks(arm, fronts[arm], across, up),
                ]
        data.append(legend_key("off the front", symbol="circle-open"))
        on_test = all(arm.on_test for arm in arms)
        x, y = (axis(score_title(name if on_test else validation_column(name))) for name in (across, up))
        caption = (
            f"{score_name(up)} against {score_name(across)} in tuning. Filled marks are on the "
            "Pareto front of all their arm's objectives."
        )
        yield Figure(file_name("pareto", up, across), caption, data, x, y)


def _trial_marks(arm: ArmRuns, trials: pd.DataFrame, across: str, up: str) -> Spec:
    texts = [
        hover(f"{setting_text(arm.setting(n), arm.labels)}; {count} diverged")
        for n, count in trials["diverged"].items()
    ]
    x, y = (trials[validation_column(name)] for name in (across, up))
    return series(arm, x, y, "markers", marker=marker(arm, size=7), hovertext=texts)
