"""Works out how each run ended, and keeps one that did not end well from helping its arm."""

from collections import Counter

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.columns import MATRICES
from cltune.outside.matrices import at_chance
from cltune.outside.statuses import MOST_CHANCE
from cltune.results.scores import COLUMNS, COSTS, TASK_GIVEN, score_of

WHOLE = ("complete", "diverged")
# By what befell them and by a noun for them, how many rows or runs.
Counts = Counter[tuple[str, str]]
# In points: how far above the lowest score a diverged run's own may be, and still pass for chance.
_NEAR_CHANCE = 1


def numbered_alike(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """For each row a number, which it shares with the rows that agree with it in these columns."""
    return rows.groupby(columns, sort=False, dropna=False).ngroup()


def without_pruned_winners(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The rows with each pruned run in the stage "pruned", or failed where its setting has whole runs.

    It was the weaker runs of such a setting that were stopped, so their absence must be seen.
    """
    pruned, settings = rows["status"] == "pruned", numbered_alike(rows, ["arm", "benchmark", *keys])
    beside = rows["status"].isin(WHOLE).groupby(settings).transform("any")
    status = rows["status"].mask(pruned, "complete").mask(pruned & beside, "failed")
    return rows.assign(status=status, stage=rows["stage"].mask(pruned & ~beside, "pruned"))


def diverged_at_chance(rows: pd.DataFrame, chance: float | None) -> pd.DataFrame:
    """The rows with each diverged run at chance in whatever its arm reports. chance: in percent."""
    diverged, rows = rows["status"] == "diverged", rows.copy()
    guessing = rows["faa"].copy() if chance is None else pd.Series(chance, rows.index)
    if chance is not None and rows.loc[diverged, "benchmark"].nunique() > 1:
        raise CltuneError("--chance: runs diverged on several benchmarks. Write each one's as their faa.")
    lowest = rows["faa"].groupby(rows["benchmark"]).transform("min") + _NEAR_CHANCE
    likely = (guessing <= MOST_CHANCE) & ((guessing <= lowest) | (chance is not None))
    for row in rows.index[diverged & ~likely]:
        raise CltuneError(
            f"row {row}: a run that diverged counts at chance. Give the final accuracy of guessing in the "
            "scores' unit, as in --chance 10 for ten classes and percent."
        )
    for name in (name for name in COLUMNS if name not in COSTS):
        # With the task given, guessing has another score, which is not known.
        has = (name == "faa") | (
            rows[name].notna().groupby(rows["arm"]).transform("any") & (TASK_GIVEN not in name)
        )
        value = guessing * (score_of(name).kind == "accuracy")
        rows[name] = rows[name].mask(diverged, value.where(has))
    for name in MATRICES:
        tasks = rows[name].map(len).groupby(rows["arm"]).transform("max")
        dead = {row: at_chance([], tasks[row], guessing[row]) for row in rows.index[diverged]}
        rows[name] = rows[name].mask(diverged, pd.Series(dead, dtype=object))
    return rows
