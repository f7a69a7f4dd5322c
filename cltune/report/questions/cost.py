"""What did an arm's result cost?"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cltune.report.figures.axes import axis, log_axis, row_axis, score_title
from cltune.report.figures.canvas import Figure, Spec, hover
from cltune.report.figures.marks import bars, colour, legend_key, marker, series, whiskers
from cltune.report.table_text import Table
from cltune.report.wording import ABSENT, amount, headline_runs, listed, number
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import FOOTPRINT, score_name
from cltune.results.stages import TRIED, TUNE
from cltune.results.table import count_status, finished, is_weight

PROTOCOLS = {
    "whole": "whole sequence",
    "first-k": "first tasks only",
    "transfer": "another benchmark",
    "per-task": "at every task",
}
_UNEQUAL_COST = 2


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
    rows = charged(arm)
    known = min(len(rows), 1)  # an outside trainer may not say what its runs cost
    spent = (
        rows["cost_steps"].sum(min_count=known),
        rows["cost_seconds"].sum(min_count=known),
        rows["full_steps"].sum(skipna=False),
    )
    return Cost(len(rows), count_status(rows, "diverged"), *spent)


def charged(arm: ArmRuns) -> pd.DataFrame:
    """The rows that cost something, with `full_steps`: see `Cost.undiverged_steps`."""
    rows = finished(arm.rows[arm.rows["stage"].isin(TUNE)])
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


def trials_tried(arm: ArmRuns) -> int:
    """The configurations that it tried. Restricted protocols try theirs again for each order."""
    rows = arm.stage(*TRIED)
    if not arm.keys or rows.empty:
        return int(not arm.keys)
    if arm.info.protocol == "per-task":
        return math.prod(map(len, arm.info.space.values()))
    return int(rows.drop_duplicates([*arm.keys, "order"]).groupby("order").size().max())


def seconds_per_draw(arm: ArmRuns) -> float:
    """What scoring the choice on one more draw takes. A choice that belongs to an order is made again."""
    rows = arm.stage("tuning", "final") if arm.info.protocol in ("first-k", "per-task") else arm.chosen_runs
    return float(rows["cost_seconds"].sum()) / len(arm.chosen_runs)


def _backbone(arm: ArmRuns) -> object:
    """The network behind its cached features, which its bytes and FLOPs leave out."""
    key = "data.features"
    return frozenset(arm.headline[key].dropna()) or None if key in arm.keys else arm.info.settings.get(key)


def costlier_text(arm: ArmRuns, other: ArmRuns) -> str:
    """In what one of its runs costs over twice as much, of the costs that are counted alike for both."""
    names = FOOTPRINT if _backbone(arm) == _backbone(other) else ["parameters"]
    more = [
        f"{cost / other.footprint[name]:,.1f} times the {score_name(name)}"
        for name, cost in arm.footprint.items()
        if name in names and cost > _UNEQUAL_COST * other.footprint.get(name, math.inf) > 0
    ]
    return f"{arm.name} has {listed(more)} of {other.name}." if more else ""


def footprint_cells(own: Sequence[ArmRuns], among: Sequence[ArmRuns]) -> dict[str, str]:
    """What one run of an arm costs, in each measure that any arm has. own: the arm in each condition."""
    cells = {}
    for name in (name for name in FOOTPRINT if any(name in other.footprint for other in among)):
        costs = [arm.footprint[name] for arm in own if name in arm.footprint]
        text = " to ".join(dict.fromkeys(map(amount, (min(costs), max(costs))))) if costs else ABSENT
        uncounted = costs and name != "parameters" and any(map(_backbone, own))
        cells[score_name(name)] = f"{text} + backbone" if uncounted else text
    return cells


def on_cost(group: Group) -> Iterator[str]:
    """The best arm against the cheapest."""
    costs = {arm: steps for arm in group.ranked if (steps := total_cost(arm).undiverged_steps) > 0}
    if len(costs) > 1 and (best := group.ranked[0]) in costs:
        cheapest = min(costs, key=costs.__getitem__)
        if (ratio := costs[best] / costs[cheapest]) > _UNEQUAL_COST:
            yield (
                f"With its tuning, and had no run diverged, {best.name} takes {ratio:,.0f} times the updates "
                f"of {cheapest.name}."
            )


def cost_table(group: Group) -> Table:
    rows = []
    for arm in group.arms:
        cost = total_cost(arm)
        tuning = f"{arm.info.sampler}, {PROTOCOLS[arm.info.protocol]}" if arm.keys else "none"
        spent = (
            number(cost.steps, ",.0f"),
            number(cost.undiverged_steps, ",.0f"),
            number(cost.seconds, ",.1f"),
        )
        rows.append([arm.name, tuning, number(arm.headline_score), f"{cost.diverged}/{cost.runs}", *spent])
    header = ["arm", "tuning", score_name(group.score), "diverged", "updates", "had none diverged", "seconds"]
    note = (
        "Everything an arm needed, pruned and tuning runs included and those on fresh draws aside, as if it "
        "were the only arm. A run's updates count up to where its loss stopped being finite, though a "
        "stack goes on computing them. The second count charges a diverged run like a complete run of its "
        f"order, or like the arm's median one if there is none. The score is of {headline_runs(group.arms)}."
    )
    return Table("Cost", header, rows, ("arm", "tuning"), note)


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
    x, y = log_axis("total updates", places), axis(score_title(group.score))
    yield Figure("cost", caption, data, x, y, gist="Mean ± sd, against all updates, tuning included.")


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
