"""What does a setting that was tuned in one condition lose when it is used in another?"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial

import pandas as pd

from cltune.errors import CltuneError
from cltune.report.analysis import StudyAnalysis
from cltune.report.questions.conditions import HOW_TO_MEASURE, Family, families, mean_loss, was_dropped
from cltune.report.table_text import Table
from cltune.report.wording import (
    ABSENT,
    chosen_on,
    condition_axes,
    condition_levels,
    gap_digits,
    setting_text,
    span,
    unit,
)
from cltune.results.arms import ArmRuns
from cltune.results.conditions import condition_text
from cltune.results.scores import split_name
from cltune.stats.intervals import Interval

_UNKNOWN = Interval(math.nan)


@dataclass(frozen=True)
class Transfer:
    """One condition's choice in another, against that one's own choice on the same tuning runs.

    seen: the loss on the runs that it had, if a race dropped it there. That is no fair estimate.
    """

    status: str
    runs: int = 0
    loss: Interval = _UNKNOWN
    seen: float = math.nan


def transfer(tuned_on: ArmRuns, used_on: ArmRuns, family: Family) -> Transfer:
    setting = _choice(tuned_on)
    trial = next((int(n) for n in used_on.compared.index if used_on.setting(n) == setting), None)
    if trial is None or (losses := used_on.losses(trial, used_on.score)).empty:
        return Transfer("not scored")
    if trial == used_on.winner:
        return Transfer("same choice", len(losses), Interval(0.0))
    if was_dropped(used_on, trial, family):
        return Transfer("dropped", len(losses), seen=float(losses.mean()))
    return Transfer("measured", len(losses), mean_loss(losses, used_on.score))


def _choice(arm: ArmRuns) -> dict[str, float | str]:
    assert arm.winner is not None
    return arm.setting(arm.winner)


def _is_tuned(family: Family) -> bool:
    return all(arm.keys and arm.winner is not None for arm in family)


def tuned_families(analysis: StudyAnalysis) -> list[Family]:
    if not (tuned := list(filter(_is_tuned, families(analysis.groups)))):
        raise CltuneError(
            "This table needs [conditions], and an arm that is tuned in each of them on whole sequences."
        )
    return tuned


def transfer_frame(analysis: StudyAnalysis) -> pd.DataFrame:
    """A row for each arm and each ordered pair of conditions."""
    rows = []
    for family in tuned_families(analysis):
        for source, target in ((source, target) for source in family for target in family):
            found = transfer(source, target, family)
            places = (condition_text(arm.info.condition) for arm in (source, target))
            row = [source.name, *places, setting_text(_choice(source), source.labels), target.score]
            rows.append([*row, *astuple(found.loss), found.runs, found.status, found.seen])
    columns = ["arm", "tuned_on", "used_on", "setting", "score", "loss", "low", "high", "runs", "status"]
    return pd.DataFrame(rows, columns=[*columns, "loss_until_dropped"])


def transfer_tables(found: Sequence[Family]) -> list[Table]:
    """One for each arm that is tuned in all its conditions."""
    return [_table(family) for family in found if _is_tuned(family)]


def _table(family: Family) -> Table:
    score = family[0].score
    cell = partial(_cell, form=gap_digits(score, "z.1f"))
    found = [[transfer(source, target, family) for target in family] for source in family]
    rows = [
        [condition_levels(source), setting_text(_choice(source), source.labels), *map(cell, own)]
        for source, own in zip(family, found, strict=True)
    ]
    runs = {
        status: [one.runs for own in found for one in own if one.status == status]
        for status in ("measured", "dropped", "not scored")
    }
    notes = [
        f"The {unit(score, 'points of ')}{split_name(score)} lost against the column's own choice"
        f"{unit(score, f', which was made on {chosen_on(family)}')}. A plain 0 is the same choice."
    ]
    if runs["measured"]:
        notes.append(
            f"Means and 95% intervals are over {span(runs['measured'], 'tuning run')}. Those also made "
            "the column's choice, which may flatter it."
        )
    if runs["dropped"]:
        notes.append(
            f"Dropped: a race ended the setting there after {span(runs['dropped'], 'run')}, so the loss "
            f"seen is likely too high. {HOW_TO_MEASURE}"
        )
    if runs["not scored"]:
        notes.append(f"{ABSENT} The setting has no score there.")
    header = ["tuned on", "setting", *(f"used on {condition_levels(arm)}" for arm in family)]
    title = f"{family[0].name}: tuned on one condition and used on another, by {condition_axes(family[0])}"
    # Tiers let LaTeX put the columns that do not fit across the page below.
    return Table(title, header, rows, tuple(header[:2]), " ".join(notes), tiers=[header])


def _cell(found: Transfer, form: str) -> str:
    if found.status == "measured":
        loss = found.loss
        return f"{loss.value:{form}}" + (
            f" ({loss.low:{form}} to {loss.high:{form}})" if loss.low < loss.high else ""
        )
    return {"same choice": "0", "dropped": f"dropped (saw {found.seen:{form}})"}.get(found.status, ABSENT)
