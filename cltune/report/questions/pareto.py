"""What do an arm's objectives trade off?"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from cltune.report.figures.axes import axis, score_title
from cltune.report.figures.canvas import Figure, Spec, file_name, hover
from cltune.report.figures.marks import legend_key, marker, series
from cltune.report.table_text import Table
from cltune.report.wording import counted, number, setting_text
from cltune.results.arms import ArmRuns
from cltune.results.groups import Group
from cltune.results.scores import TESTED, score_name, score_of, split_name, validation_column
from cltune.results.table import finished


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


def pareto_table(arm: ArmRuns) -> Table:
    objectives = arm.info.objectives
    ranked_by = objectives if arm.on_test else map(validation_column, objectives)
    columns = [*ranked_by, *(name for name in objectives if name in TESTED)]
    rows = [
        {"setting": setting_text(arm.setting(n), arm.labels) or "untuned"}
        | {split_name(column): number(trial[column]) for column in columns}
        | {"diverged": f"{trial['diverged']:.0f}/{trial['runs']:.0f}"}
        for n, trial in pareto_front(arm).iterrows()
    ]
    note = (
        f"{counted(len(rows), 'trial')} of {len(arm.ranking)} that no other beats on every objective in "
        "tuning. A diverged run counts as worse than any other."
    )
    return Table.of(f"Pareto front of {arm.name}", rows, ("setting",), note)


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
