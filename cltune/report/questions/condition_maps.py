"""Scores and chosen settings from one condition to the next."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
import pandas as pd

from cltune.report.figures.axes import axis, row_axis, score_title
from cltune.report.figures.canvas import LEVELS, Figure, file_name
from cltune.report.figures.marks import (
    colour,
    dodge,
    error_bars,
    heat_map,
    legend_key,
    marker,
    series,
    whiskers,
)
from cltune.report.questions.conditions import Family, families, shared_keys, shared_setting, was_dropped
from cltune.report.wording import condition_axes, condition_levels, headline_runs, key_name, listed, unit
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import split_name
from cltune.results.table import comparable, in_order
from cltune.stats.intervals import Interval

MOST_ROWS = 24


def scores_by_condition(groups: Sequence[Group]) -> Iterator[Figure]:
    found = [family for family in families(groups) if any(len(arm.headline) for arm in family)]
    rows = list(dict.fromkeys(condition_levels(group.arms[0]) for group in groups))
    if not found or len(rows) > MOST_ROWS:
        return
    data, score = [], groups[0].score
    for place, family in enumerate(found):
        shift = dodge(place, len(found))
        heights = [rows.index(condition_levels(arm)) + shift for arm in family]
        spread = whiskers([arm.headline[score].std() for arm in family], colour(family[0]))
        data.append(series(family[0], [a.headline_score for a in family], heights, "markers", error_x=spread))
    up = row_axis(rows)
    if len(groups[0].condition) == 1:  # so that the data has a buffer of 20 as a number
        values = {
            condition_levels(group.arms[0]): value for group in groups for value in group.condition.values()
        }
        up[LEVELS] = {at: row if isinstance(values[row], str) else values[row] for at, row in enumerate(rows)}
    up["title"] = axis(condition_axes(groups[0].arms[0]))["title"]
    caption = f"The {split_name(score)} of each arm in each condition, at the setting chosen there"
    caption += f": the mean of {headline_runs([arm for family in found for arm in family])}, ± 1 sd."
    height = 60 + len(rows) * max(22, 8 * len(found))
    yield Figure("conditions", caption, data, axis(score_title(score)), up, height, gist=caption)


def score_against_shared_loss(groups: Sequence[Group]) -> Iterator[Figure]:
    """The plane of Adkins, Bowling and White (arXiv 2412.07165), in points where they normalise scores."""
    conditions = len({condition_levels(group.arms[0]) for group in groups})
    found = [own for own in families(groups) if sum(len(arm.headline) > 0 for arm in own) == conditions]
    data, left_out, hollow = [], [], False
    for family in found:
        shared = shared_setting(family, shared_keys(family))
        if not shared and any(arm.keys for arm in family):
            left_out.append(family[0].name)
            continue
        loss, dropped = (shared.loss, bool(shared.dropped)) if shared else (Interval(0.0), False)
        style = {"marker": marker(family[0], dropped, size=9), "cliponaxis": False}
        if loss.low < loss.high:
            style["error_x"] = error_bars([loss], colour(family[0]))
        score = fmean(comparable(arm.headline, arm.score).mean() for arm in family)
        data.append(series(family[0], [loss.value], [score], "markers", **style))
        hollow |= dropped
    if not any(family[0].keys and family[0].name not in left_out for family in found):
        return
    caption = (
        f"Each arm's {split_name(groups[0].score)} when tuned for each condition, against what "
        "it loses with the best single setting for all of them. Both are means over the conditions. The "
        "loss is from the tuning runs, with its 95% interval, and is 0 for an untuned arm."
    )
    if hollow:
        data.append(legend_key("dropped in a race", symbol="circle-open"))
        caption += " A race dropped a hollow mark's setting somewhere, so its loss is likely too high."
    if left_out:
        caption += f" Too few settings of {listed(left_out)} were scored in every condition."
    x = axis(unit(groups[0].score, "points ") + "lost with one setting for all", rangemode="tozero")
    yield Figure("conditions-shared", caption, data, x, axis(score_title(groups[0].score)))


def loss_maps(groups: Sequence[Group]) -> Iterator[Figure]:
    """For each arm and key on a grid: what each value loses in each condition."""
    for family in families(groups):
        if len(family) <= MOST_ROWS and all(arm.winner is not None and arm.info.gridded for arm in family):
            yield from (_loss_map(family, key) for key in shared_keys(family))


def _loss_map(family: Family, key: str) -> Figure:
    by_arm = {arm: _along(arm, key) for arm in family}
    levels = in_order(value for trials in by_arm.values() for value in trials.index)
    losses, diverged = (
        np.array([trials[column].reindex(levels) for trials in by_arm.values()], dtype=float)
        for column in ("loss", "diverged")
    )
    rows = pd.Index([condition_levels(arm) for arm in family], name=condition_axes(family[0]))
    table = pd.DataFrame(losses, rows, pd.Index(levels, object, name=key_name(key, family[0].labels)))
    chosen = [(row, levels.index(arm.trials.at[arm.winner, key])) for row, arm in enumerate(family)]
    score, points = split_name(family[0].score), unit(family[0].score, "points")
    caption = (
        f"{family[0].name}: the {points and 'points of '}{score} that each {table.columns.name} loses "
        "in tuning against the one chosen in that condition, which is framed."
    )
    caption += " Other keys are held as chosen there." if family[0].keys[1:] else ""
    caption += " A cross marks diverged runs." if (diverged > 0).any() else ""
    if any(was_dropped(arm, trial, family) for arm in family for trial in arm.along(key).index):
        caption += " Values that a race dropped have fewer runs, which tend to overstate their loss."
    name = file_name("conditions", family[0].name, key)
    return heat_map(name, caption, table, f"{points or score} lost", diverged > 0, chosen, reversescale=True)


def _along(arm: ArmRuns, key: str) -> pd.DataFrame:
    trials = arm.along(key)
    trials = trials[trials.index.isin(arm.compared.index)]
    return trials.assign(loss=[arm.losses(n, arm.score).mean() for n in trials.index]).set_index(key)
