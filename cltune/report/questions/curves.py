"""Scores against settings, seeds and orders."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import pandas as pd

from cltune.report.figures.axes import SettingAxis, score_axis, score_title
from cltune.report.figures.canvas import Figure, Spec, file_name, hover
from cltune.report.figures.marks import (
    band,
    colour,
    colour_scale,
    heat_map,
    legend_key,
    marker,
    series,
    whiskers,
)
from cltune.report.questions.probes import crossed_runs, crossed_text
from cltune.report.wording import (
    choice,
    chosen_on,
    counted,
    digits,
    gap_digits,
    key_name,
    listed,
    number,
    setting_text,
    span,
    tuning_runs,
)
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import split_name
from cltune.results.table import finished, in_order, is_weight

MOST_PAIRS = 6
MOST_CELLS = 2500
CROSS: Spec = {"symbol": "x-thin", "size": 10}


def sensitivity_curves(group: Group) -> Iterator[Figure]:
    """One for each searched key, loss weights first."""
    searched = dict.fromkeys(key for arm in group.arms if arm.winner is not None for key in arm.keys)
    for key in sorted(searched, key=lambda key: not is_weight(key)):
        curves = {arm: arm.along(key) for arm in group.arms if key in arm.keys and arm.winner is not None}
        values = (value for trials in curves.values() for value in trials[key])
        scale = SettingAxis(key, values, group.labels, curves)
        data = [trace for arm, trials in curves.items() for trace in _curve(arm, trials, key, scale)]
        caption = (
            f"The {split_name(group.score)} against {scale.title}: {_means_of(list(curves))}. The mark "
            f"with a black rim was chosen on {chosen_on(curves)}."
        )
        if is_weight(key) and any(arm.learns_weights for arm in curves):
            caption += " Where weights are learned, λ is their initial value."
        if held := [
            f"{arm.name} at {_others(arm, key)}" for arm in curves if arm.keys[1:] and arm.sliceable(key)
        ]:
            caption += f" Other keys are held as chosen: {'; '.join(held)}."
        if not all(arm.sliceable(key) for arm in curves):
            caption += " Unjoined marks are sampled trials, in which other keys vary too."
        for arm in group.arms:
            runs = finished(arm.chosen_runs)
            if arm not in curves and len(runs):
                data.append(
                    series(arm, scale.span, [runs[group.score].mean()] * 2, "lines", line={"dash": "dash"})
                )
        if dashed := any(trace["line"].get("dash") for trace in data):
            caption += " Dashed lines are arms with no curve over this key, at their chosen setting."
        if any(trials["diverged"].any() for trials in curves.values()):
            data.append(legend_key("runs diverged", **CROSS, line={"width": 1.2, "color": "#222"}))
            caption += " A cross marks a mean that includes diverged runs, at chance."
        if not all(_full(arm, trials).all() for arm, trials in curves.items()):
            data.append(legend_key("runs missing", symbol="circle-open"))
        gist = f"Mean ± sd in tuning{', with the other keys held' if held else ''}."
        gist += " Dashed arms do not search this key." if dashed else ""
        name, y = file_name("sensitivity", key), score_axis(group.score)
        yield Figure(name, caption, data, scale.spec(), y, 250, gist=gist)


def retuned_curves(group: Group) -> Iterator[Figure]:
    """For each loss weight on a grid: the best trial on validation data at each of its values."""
    arms = [arm for arm in group.arms if arm.winner is not None and arm.keys[1:] and arm.info.gridded]
    for key in dict.fromkeys(key for arm in arms for key in arm.weights):
        curves = {arm: _retuned(arm, key) for arm in arms if key in arm.keys}
        values = (value for trials in curves.values() for value in trials[key])
        scale = SettingAxis(key, values, group.labels, curves)
        data = [trace for arm, trials in curves.items() for trace in _curve(arm, trials, key, scale)]
        others = dict.fromkeys(
            key_name(other, group.labels) for arm in curves for other in arm.keys if other != key
        )
        caption = (
            f"The {split_name(group.score)} against {scale.title}, with {listed(others)} retuned at each "
            f"value on {chosen_on(curves)}: {_means_of(list(curves))}.{_marks_text(curves)}"
        )
        yield Figure(file_name("retuned", key), caption, data, scale.spec(), score_axis(group.score), 250)


def _retuned(arm: ArmRuns, key: str) -> pd.DataFrame:
    behind = arm.behind(arm.objective)[arm.compared.index].mask(
        lambda gaps: gaps.index == arm.winner, -np.inf
    )
    return arm.trials.loc[behind.sort_values(kind="stable").index].drop_duplicates(key)


def _marks_text(curves: dict[ArmRuns, pd.DataFrame]) -> str:
    text = ""
    if any(trials["diverged"].any() for trials in curves.values()):
        text += " A cross marks a mean that includes diverged runs, at chance."
    if not all(_full(arm, trials).all() for arm, trials in curves.items()):
        text += " A hollow mark has fewer runs."
    return text


def relative_curves(group: Group) -> Iterator[Figure]:
    """Every arm's curve over its first loss weight, as a multiple of the value chosen for it."""
    keys = {arm: arm.weights[0] for arm in group.arms if arm.winner is not None and arm.weights}
    curves = {}
    for arm, key in keys.items():
        trials, chosen = arm.along(key), arm.trials.at[arm.winner, key]
        if chosen and not any(isinstance(value, str) for value in trials[key]):
            curves[arm] = trials.assign(ratio=[float(f"{value / chosen:.6g}") for value in trials[key]])
    if len(curves) < 2:
        return
    ratios = (value for trials in curves.values() for value in trials["ratio"])
    scale = SettingAxis("lambda.ratio", ratios, {"lambda.ratio": "λ / chosen λ"})
    data = [trace for arm, trials in curves.items() for trace in _curve(arm, trials, "ratio", scale)]
    chosen_values = "; ".join(
        f"{arm.name} {setting_text({keys[arm]: trials.at[arm.winner, keys[arm]]}, arm.labels)}"
        for arm, trials in curves.items()
    )
    caption = (
        f"The {split_name(group.score)} against λ divided by the arm's chosen λ: {_means_of(list(curves))}. "
        f"Chosen on {chosen_on(curves)}: {chosen_values}."
    )
    caption += _marks_text(curves)
    held = ", with the other keys held" if any(arm.keys[1:] and arm.info.gridded for arm in curves) else ""
    gist = f"Mean ± sd in tuning{held}."
    gist += " Crosses include diverged runs." if any(own["diverged"].any() for own in curves.values()) else ""
    yield Figure("relative-sensitivity", caption, data, scale.spec(), score_axis(group.score), 250, gist=gist)


def pair_maps(arm: ArmRuns) -> Iterator[Figure]:
    if arm.winner is None:
        return
    weights_first = sorted(arm.keys, key=lambda key: not is_weight(key))
    for across, down in islice(combinations(weights_first, 2), MOST_PAIRS):
        trials = arm.along(across, down)
        trials = trials if arm.raced else trials[_full(arm, trials)]
        if arm.winner not in trials.index:
            continue
        if min(trials[across].nunique(), trials[down].nunique()) < 2:
            continue
        name = file_name("pair", arm.name, across, down)
        over = " and ".join(key_name(key, arm.labels) for key in (across, down))
        caption = f"{arm.name}: mean {split_name(arm.score)} in tuning, over {over}."
        if trials["diverged"].any():
            caption += " A cross marks diverged runs."
        if not arm.info.gridded:
            yield _sampled_pair(arm, trials, across, down, name, caption)
            continue
        if len(arm.keys) > 2:
            caption += f" Other keys are held as chosen: {_others(arm, across, down)}."
        caption += " The frame marks the chosen cell."
        if arm.raced:
            caption += (
                f" A cell has {span(trials['runs'].tolist(), 'run')}, as poor settings were dropped early."
            )
        chosen_row, chosen_column = (
            in_order(trials[key]).index(arm.setting(arm.winner)[key]) for key in (down, across)
        )
        scores, diverged = (_pivot(arm, trials, down, across, column) for column in (arm.score, "diverged"))
        yield heat_map(
            name,
            caption,
            scores,
            score_title(arm.score),
            diverged.to_numpy() > 0,
            [(chosen_row, chosen_column)],
        )


def _means_of(arms: list[ArmRuns]) -> str:
    most = "up to " if not all(arm.trials["whole"].all() for arm in arms) else ""
    fresh = ". The headline scores are from other, fresh runs" if any(arm.confirmed for arm in arms) else ""
    return f"the mean of {most}{tuning_runs(arms)}, ± 1 sd{fresh}"


def _others(arm: ArmRuns, *varied: str) -> str:
    assert arm.winner is not None
    return setting_text({k: v for k, v in arm.setting(arm.winner).items() if k not in varied}, arm.labels)


def draw_map(arm: ArmRuns) -> Iterator[Figure]:
    """The runs at the chosen setting, seed by order."""
    runs = crossed_runs(arm)
    if runs[arm.score].count() < 2 or runs["seed"].nunique() * runs["order"].nunique() > MOST_CELLS:
        return
    runs = runs.assign(seed=runs["seed"].astype(str), diverged=runs["status"] == "diverged")
    scores, diverged = (_pivot(arm, runs, "order", "seed", column) for column in (arm.score, "diverged"))
    caption = f"{arm.name} ({choice(arm)}): {split_name(arm.score)} of each seed and order"
    caption += f", in {crossed_text([arm])}."
    if (runs["stage"] == "confirm").any():
        caption += " The shares of variance leave these out."
    if runs["diverged"].any():
        caption += " A cross marks a diverged run."
    name = file_name("seeds-orders", arm.name)
    yield heat_map(name, caption, scores, score_title(arm.score), diverged.to_numpy() > 0)


def _full(arm: ArmRuns, trials: pd.DataFrame) -> np.ndarray:
    """Which trials have runs enough to be drawn as such."""
    return trials.index.isin(arm.ranking.index) if arm.has_gaps else trials["whole"].to_numpy()


def _curve(arm: ArmRuns, trials: pd.DataFrame, key: str, scale: SettingAxis) -> Iterator[Spec]:
    trials = trials.assign(x=scale.at(trials[key])).sort_values("x")

    def points(rows: pd.DataFrame, mode: str, **options: object) -> Spec:
        return series(arm, rows["x"], rows[arm.score], mode, hovertext=_describe(arm, rows), **options)

    full = _full(arm, trials)
    whole, partial = trials[full], trials[~full]
    joined = scale.ordered and arm.sliceable(key)
    chosen = whole.index == arm.winner
    rims = {"color": "#000", "width": np.where(chosen, 1.6, 0)}
    style: Spec = {"marker": marker(arm) | {"size": np.where(chosen, 9, 6), "opacity": 1, "line": rims}}
    if joined and len(whole) > 1:
        yield band(arm, whole["x"].tolist(), whole[arm.score].to_numpy(), whole["sd"].to_numpy())
    elif arm.sliceable(key):
        style["error_y"] = whiskers(whole["sd"], colour(arm))
    if joined and arm.raced:  # few of its values have all their runs
        yield points(trials, "lines", showlegend=False)
    if len(whole):
        yield points(
            whole, "lines+markers" if joined and (len(whole) < 2 or not arm.raced) else "markers", **style
        )
    if len(partial):
        yield points(partial, "markers", marker=marker(arm, hollow=True), showlegend=whole.empty)
    if trials["diverged"].any():
        cross = CROSS | {"line": {"width": 1.2, "color": colour(arm)}}
        yield points(trials[trials["diverged"] > 0], "markers", marker=cross, showlegend=False)


def _describe(arm: ArmRuns, trials: pd.DataFrame) -> list[str]:
    return [
        hover(
            f"{arm.name}, {setting_text(arm.setting(n), arm.labels)}: "
            f"{number(trial[arm.score], digits(arm.score))} ± {number(trial['sd'], gap_digits(arm.score))} "
            f"over {counted(trial['runs'], 'run')}, {trial['diverged']} diverged"
        )
        for n, trial in trials.to_dict("index").items()
    ]


def _pivot(arm: ArmRuns, rows: pd.DataFrame, down: str, across: str, column: str) -> pd.DataFrame:
    sides = {key: in_order(rows[key]) for key in (down, across)}
    table = rows.pivot(index=down, columns=across, values=column).reindex(sides[down], columns=sides[across])
    index, columns = (pd.Index(side, object, name=key_name(key, arm.labels)) for key, side in sides.items())
    return pd.DataFrame(table.to_numpy(dtype=float), index, columns)


def _sampled_pair(
    arm: ArmRuns, trials: pd.DataFrame, across: str, down: str, name: str, caption: str
) -> Figure:
    x, y = (SettingAxis(key, trials[key], arm.labels, [arm]) for key in (across, down))
    symbols = np.where(trials["diverged"] > 0, "x", "circle")
    dots = colour_scale(score_title(arm.score)) | {"color": trials[arm.score], "symbol": symbols, "size": 8}
    options = {"marker": dots, "hovertext": _describe(arm, trials), "showlegend": False}
    trace = series(arm, x.at(trials[across]), y.at(trials[down]), "markers", **options)
    return Figure(name, caption, [trace], x.spec(), y.spec())
