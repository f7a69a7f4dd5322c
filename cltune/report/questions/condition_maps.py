"""Scores and chosen settings from one condition to the next."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cltune.report.figures.axes import axis, row_axis, score_title
from cltune.report.figures.canvas import LEVELS, Figure, file_name
from cltune.report.figures.marks import colour, heat_map, series, whiskers
from cltune.report.questions.conditions import Family, families, shared_keys
from cltune.report.wording import headline_runs, key_name, level_name, unit
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import split_name
from cltune.results.table import in_order

MOST_ROWS = 24


def _short(arm: ArmRuns) -> str:
    return ", ".join(level_name(value, arm.labels) for value in arm.info.condition.values())


def _axes(arm: ArmRuns) -> str:
    return ", ".join(key_name(name, arm.labels) for name in arm.info.condition)


def scores_by_condition(groups: Sequence[Group]) -> Iterator[Figure]:
    found = [family for family in families(groups) if any(len(arm.headline) for arm in family)]
    rows = list(dict.fromkeys(_short(group.arms[0]) for group in groups))
    if not found or len(rows) > MOST_ROWS:
        return
    data, score = [], groups[0].score
    for place, family in enumerate(found):
        shift = 0.7 * ((place + 0.5) / len(found) - 0.5)
        heights = [rows.index(_short(arm)) + shift for arm in family]
        spread = whiskers([arm.headline[score].std() for arm in family], colour(family[0]))
        data.append(series(family[0], [a.headline_score for a in family], heights, "markers", error_x=spread))
    up = row_axis(rows)
    if len(groups[0].condition) == 1:  # so that the data has a buffer of 20 as a number
        values = {_short(group.arms[0]): value for group in groups for value in group.condition.values()}
        up[LEVELS] = {at: row if isinstance(values[row], str) else values[row] for at, row in enumerate(rows)}
    up["title"] = axis(_axes(groups[0].arms[0]))["title"]
    caption = f"The {split_name(score)} of each arm in each condition, at the setting chosen there"
    caption += f": the mean of {headline_runs([arm for family in found for arm in family])}, ± 1 sd."
    height = 60 + len(rows) * max(22, 8 * len(found))
    yield Figure("conditions", caption, data, axis(score_title(score)), up, height)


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
    rows = pd.Index([_short(arm) for arm in family], name=_axes(family[0]))
    table = pd.DataFrame(losses, rows, pd.Index(levels, object, name=key_name(key, family[0].labels)))
    chosen = [(row, levels.index(arm.trials.at[arm.winner, key])) for row, arm in enumerate(family)]
    score, points = split_name(family[0].score), unit(family[0].score, "points")
    caption = (
        f"{family[0].name}: the {points and 'points of '}{score} that each {table.columns.name} loses "
        "in tuning against the one chosen in that condition, which is framed."
    )
    caption += " Other keys are held as chosen there." if family[0].keys[1:] else ""
    caption += " A cross marks diverged runs." if (diverged > 0).any() else ""
    name = file_name("conditions", family[0].name, key)
    return heat_map(name, caption, table, f"{points or score} lost", diverged > 0, chosen, reversescale=True)


def _along(arm: ArmRuns, key: str) -> pd.DataFrame:
    trials = arm.along(key)
    trials = trials[trials.index.isin(arm.compared.index)]
    return trials.assign(loss=[arm.losses(n, arm.score).mean() for n in trials.index]).set_index(key)
