"""What does tuning buy, and from what budget does a tuned fixed λ overtake an adaptive arm?"""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np
import pandas as pd

from cltune.report.analysis import StudyAnalysis, once
from cltune.report.figures.axes import log_axis, score_axis
from cltune.report.figures.canvas import Figure, Spec, hover, label
from cltune.report.figures.marks import colour, series, whiskers
from cltune.report.table_text import Table
from cltune.report.wording import (
    chosen_on,
    counted,
    digits,
    group_title,
    interval_text,
    key_name,
    listed,
    value_text,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_cells
from cltune.results.groups import Group
from cltune.results.ranking import best_first
from cltune.results.scores import score_name, score_of
from cltune.results.table import DRAW, comparable, finished, in_order, merit, score_limits
from cltune.stats.intervals import Interval
from cltune.stats.tuning import Expected, expected_scores

_IN_TABLES = (1, 3, 10)
_BUDGETS = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000)
_MOST_LISTED = 3
Curve = dict[int, Expected]  # by number of trials


@once
def tuning_curve(analysis: StudyAnalysis, arm: ArmRuns) -> Curve:
    """Empty for a restricted protocol, whose trials have no test score on the whole sequence."""
    if not arm.keys:
        scores = comparable(arm.headline, arm.score).dropna()
        return {1: Expected.of(scores)} if len(scores) else {}
    runs = finished(arm.search).dropna(subset=arm.score)
    runs = runs.assign(merit=merit(runs, arm.objective)).dropna(subset="merit")
    # A setting that failures have left with one run must not cost the others their curve.
    had, asked = (runs["trial"].map(rows["trial"].value_counts()) for rows in (runs, arm.search))
    runs = runs[(had > 1) | (asked == 1)]
    if runs.empty or arm.info.protocol != "whole":
        return {}
    # A pruned trial is part of the budget, and cannot be chosen.
    tried = np.union1d(runs["trial"], arm.stage("pruned")["trial"])
    places = np.searchsorted(tried, runs["trial"])
    first = places.min() + 1 if _is_sequential(arm) else 1
    sizes = [*(size for size in _BUDGETS if first <= size < len(tried)), len(tried)]
    test = comparable(runs, arm.score)
    curve = expected_scores(places, runs["merit"].to_numpy(), test, sizes, _is_sequential(arm))
    fresh = _fresh_scores(arm) if len(tried) > 1 else test.iloc[:0]
    return curve | {len(tried): Expected.of(fresh)} if len(fresh) > 1 else curve


def _fresh_scores(arm: ArmRuns) -> pd.Series:
    """Of the search's own choice. A rival that replaced it was chosen by the fresh runs themselves."""
    best = best_first(arm.objective, arm.values(arm.objective)[arm.ranking.index.sort_values()].to_dict())[0]
    runs = finished(arm.stage("verdict", "rival", "confirm"))
    for key, value in arm.setting(best).items():
        runs = runs[runs[key] == value]
    return comparable(runs.drop_duplicates(DRAW), arm.score).dropna()


def _is_sequential(arm: ArmRuns) -> bool:
    return arm.info.sequential or len(arm.stage("pruned")) > 0


def _curves(analysis: StudyAnalysis, group: Group) -> dict[ArmRuns, Curve]:
    """Empty unless one of them is of a search."""
    curves = {arm: curve for arm in group.arms if (curve := tuning_curve(analysis, arm))}
    return curves if any(arm.keys for arm in curves) else {}


def _score(arm: ArmRuns, expected: Expected) -> Interval:
    return expected.interval().within(*score_limits(arm.score))


def _rows(curve: Curve) -> list[int]:
    return [trials for trials in curve if trials in (*_IN_TABLES, max(curve))]


def space_text(arm: ArmRuns) -> str:
    """The values that its trials had, on which its curve depends."""
    said = []
    for key in arm.keys:
        values = in_order(arm.trials[key])
        texts = [value_text(value) for value in values]
        ranged = len(values) > _MOST_LISTED and not isinstance(values[0], str)
        span = f"{texts[0]} to {texts[-1]} ({len(values)} values)" if ranged else ", ".join(texts)
        said.append(f"{key_name(key, arm.labels)}: {span}")
    return "; ".join(said) or "untuned"


def tuning_frame(analysis: StudyAnalysis) -> pd.DataFrame:
    """A row for each arm after 1, 3, 10 and all its trials. draws: the runs of each setting that count."""
    rows = [
        {"arm": arm.name}
        | condition_cells(group.condition)
        | {"benchmark": group.benchmark, "trials": trials}
        | dict(zip(("score", "low", "high"), astuple(_score(arm, curve[trials])), strict=True))
        | {"draws": len(curve[trials].draws), "space": space_text(arm)}
        for group in analysis.groups
        for arm, curve in _curves(analysis, group).items()
        for trials in _rows(curve)
    ]
    columns = ["arm", "benchmark", "trials", "score", "low", "high", "draws", "space"]
    return pd.DataFrame(rows, columns=None if rows else columns)


def tuning_tables(analysis: StudyAnalysis, group: Group) -> Iterator[Table]:
    if not (curves := _curves(analysis, group)):
        return
    rows, spaces = [], dict[str, list[str]]()
    for arm, curve in curves.items():
        scores = {trials: interval_text(_score(arm, curve[trials])) for trials in _rows(curve)}
        row = {"arm": arm.name} | {counted(trials, "trial"): scores.get(trials, "") for trials in _IN_TABLES}
        whole = max(curve) > 1 or len(arm.trials) == 1
        rows.append(row | {"all": scores[max(curve)] if whole else "", "trials": str(len(arm.trials))})
        spaces.setdefault(space_text(arm), []).append(arm.name)
    named = [f"Space of {listed(names)}: {space}." for space, names in spaces.items() if space != "untuned"]
    note = " ".join([_definition(curves), *named, *_limits(analysis, group)])
    yield Table.of(f"What tuning buys: {group_title(group)}", rows, ("arm",), note)


def _definition(curves: dict[ArmRuns, Curve]) -> str:
    sequential = [arm.name for arm in curves if _is_sequential(arm)]
    return (
        f"Expected test {score_name(next(iter(curves)).score)}, with 95% intervals, after so many settings "
        f"are taken at random from the search and run once each. The best on {chosen_on(curves)} is scored "
        "on its other tuning runs. The last budget is the whole search, scored on fresh draws if there "
        "are any, and otherwise on each draw in turn while the others choose."
    ) + (f" The trials of {listed(sequential)} are taken in their own order." if sequential else "")


def _limits(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    curves = {arm: tuning_curve(analysis, arm) for arm in group.ranked if arm.keys}
    draws = {arm: len(curve[min(curve)].draws) for arm, curve in curves.items() if curve}
    if raced := [arm.name for arm, count in draws.items() if arm.raced and count > 1]:
        yield f"For {listed(raced)}, tuning's runs count only on the draws that every setting had."
    if single := [arm.name for arm, count in draws.items() if count == 1]:
        yield f"For {listed(single)}, a smaller search can be scored only with two runs of every setting."
    if restricted := [arm.name for arm in curves if arm.info.protocol != "whole"]:
        yield f"There is no curve for {listed(restricted)}, as it needs trials on the whole sequence."


def tuning_plot(analysis: StudyAnalysis, group: Group) -> Iterator[Figure]:
    if not (curves := _curves(analysis, group)):
        return
    data, most = [], max(max(curve) for curve in curves.values())
    for arm, curve in curves.items():
        found = {trials: _score(arm, expected) for trials, expected in curve.items()}
        if not arm.keys and most > 1:  # it needs no trials, so it is a level for the others to reach
            level: Spec = {"line": {"dash": "dash"}, "showlegend": False, "hoverinfo": "skip"}
            level["name"] = label(f"{arm.name}, as a level")
            data.append(series(arm, [1, most], [found[1].value] * 2, "lines", **level))
        value, low, high = np.transpose([astuple(one) for one in found.values()])
        # Whiskers at every budget would hide the curves.
        shown = np.where(np.isin(list(curve), _rows(curve)), 1, np.nan)
        ends = whiskers(shown * (high - value), colour(arm)) | {"arrayminus": shown * (value - low)}
        texts = [
            hover(f"{arm.name}, {counted(n, 'trial')}: {interval_text(one)}") for n, one in found.items()
        ]
        data.append(series(arm, curve, value, error_y=ends, hovertext=texts))
    spaces = dict.fromkeys(space_text(arm) for arm in curves if arm.keys)
    named = [f"The space is {next(iter(spaces))}."] if len(spaces) == 1 else ["The table names each space."]
    caption = " ".join([_definition(curves), *named, *_limits(analysis, group)])
    gist = "The expected score after so many trials, with 95% intervals."
    yield Figure(
        "expected-best", caption, data, log_axis("trials", [1, most]), score_axis(group.score), gist=gist
    )


def gain_text(analysis: StudyAnalysis, arm: ArmRuns) -> str:
    """How much tuning the arm needs. Empty unless its whole search is shown to beat one trial."""
    curve = tuning_curve(analysis, arm)
    if 1 not in curve or (most := max(curve)) == 1:
        return ""
    if curve[most].minus(curve[1]).sign != score_of(arm.score).direction:
        return ""
    budgets = {1: "one trial of tuning"} | {n: str(n) for n in _rows(curve)[1:]} | {most: f"all {most:,}"}
    form = digits(arm.score, ".1f")
    scores = (f"{_score(arm, curve[n]).value:{form}} from {name}" for n, name in budgets.items())
    return f"For {arm.name}, expect {listed(scores)}."


def _contests(
    analysis: StudyAnalysis, group: Group
) -> Iterator[tuple[ArmRuns, ArmRuns, dict[int, Interval]]]:
    """Each adaptive arm with the first tuned fixed arm of its method, and that one's lead by budget."""
    curves = _curves(analysis, group)
    adaptive = [arm for arm in curves if arm.learns_weights or not (arm.info.built_in or arm.keys)]
    tuned = [
        arm
        for arm, curve in curves.items()
        if arm.weights and max(curve) > 1 and arm not in adaptive and "weighting.name" not in arm.keys
    ]
    for arm in adaptive if tuned else ():
        method, theirs = arm.info.settings.get("method.name"), curves[arm]
        if arm.keys and max(theirs) < len(arm.trials):
            continue
        fixed = next((one for one in tuned if one.info.settings.get("method.name") == method), tuned[0])
        leads = {}
        for trials, ours in curves[fixed].items():
            # The adaptive arm has the same budget, but a whole search meets a whole search.
            whole = trials >= min(max(curves[fixed]), max(theirs))
            if rival := theirs.get(max(theirs) if whole else trials):
                higher_is_better = score_of(group.score).direction > 0
                leads[trials] = ours.minus(rival) if higher_is_better else rival.minus(ours)
        if leads:
            yield fixed, arm, leads


def _overtakes_at(leads: dict[int, Interval]) -> int | None:
    """The first budget at which it is shown to be ahead, and after which it is never shown to be behind."""
    lasting = (n for n in leads if all(leads[later].sign >= 0 for later in leads if later >= n))
    return next((trials for trials in lasting if leads[trials].sign > 0), None)


def _budget_text(trials: int, curve: Curve) -> str:
    if trials == max(curve):
        return f"with its whole search of {trials:,} trials"
    return "at the first trial" if trials == 1 else f"after {trials:,} trials"


def _rival_name(arm: ArmRuns) -> str:
    return f"{'tuned' if arm.keys else 'untuned'} {arm.name}"


def on_tuning(analysis: StudyAnalysis, group: Group) -> Iterator[str]:
    """A sentence for each adaptive arm."""
    for fixed, arm, leads in _contests(analysis, group):
        rival = _rival_name(arm)
        if trials := _overtakes_at(leads):
            lead = interval_text(leads[trials], unit=" points")
            budget = _budget_text(trials, tuning_curve(analysis, fixed))
            yield f"Tuned, {fixed.name} overtakes {rival} {budget}, and then leads by {lead}."
            continue
        said = f"Tuned, {fixed.name} is not shown to overtake {rival} within {counted(max(leads), 'trial')}."
        if behind := max((trials for trials, lead in leads.items() if lead.sign < 0), default=0):
            lag = interval_text(leads[behind].negated(), unit=" points")
            said += f" After {counted(behind, 'trial')} it is behind by {lag}."
        yield said


def tuning_in_brief(analysis: StudyAnalysis, group: Group) -> str:
    """One sentence. Empty unless the group has a tuned fixed λ and an adaptive arm."""
    outcomes: dict[ArmRuns, dict[int | None, list[str]]] = {}
    for fixed, arm, leads in _contests(analysis, group):
        outcomes.setdefault(fixed, {}).setdefault(_overtakes_at(leads), []).append(_rival_name(arm))
    clauses = []
    for fixed, by_budget in outcomes.items():
        curve = tuning_curve(analysis, fixed)
        passed = [f"{listed(by_budget[n])} {_budget_text(n, curve)}" for n in sorted(filter(None, by_budget))]
        said = [f"overtakes {listed(passed)}"] if passed else []
        if unpassed := by_budget.get(None):
            budget = counted(max(curve), "trial")
            said.append(f"is not shown to overtake {' or '.join(unpassed)} within {budget}")
        clauses.append(f"{fixed.name} {', and '.join(said)}")
    return f"Tuned, {'; '.join(clauses)}." if clauses else ""
