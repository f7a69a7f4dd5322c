"""Works out how each run ended, and keeps one that did not end well from helping its arm."""

from collections import Counter

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import refuse
from cltune.importing.columns import MATRICES, OWN, Columns
from cltune.outside.matrices import at_chance
from cltune.outside.statuses import MOST_CHANCE, status_of
from cltune.results.scores import COLUMNS, COSTS, TASK_GIVEN, score_of

WHOLE = ("complete", "diverged")
# By what befell them and by a noun for them, how many rows or runs.
Counts = Counter[tuple[str, str]]
# In points: how far above the lowest score a diverged run's own may be, and still pass for chance.
_NEAR_CHANCE = 1


def numbered_alike(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """For each row a number, which it shares with the rows that agree with it in these columns."""
    return rows.groupby(columns, sort=False, dropna=False).ngroup()


def only_runs(table: pd.DataFrame, columns: Columns, counts: Counts) -> tuple[pd.DataFrame, pd.Series]:
    """The rows that are runs, and the status that each is given."""
    roles, status = columns.roles, pd.Series("complete", table.index, object)
    for cells in (table[name].dropna() for name in columns.ignored):
        hidden = cells.map(status_of).isin(("pruned", "diverged")) & all(map(status_of, cells))
        refuse(cells, hidden, "Without this column, the run would count as complete.")
    if "status" in roles:
        status = table[roles["status"]].fillna("complete").map(status_of).astype(object)
        refuse(table[roles["status"]], status.isna(), "Write complete, diverged, pruned or failed.")
    nameless = table[[roles[role] for role in ("arm", "seed", "order", "benchmark") if role in roles]].isna()
    unscored = (table[roles["faa"]].isna() | (status == "failed")) & (status != "diverged")
    others = {"Skipped, as having no score and no arm or seed": unscored & nameless.any(axis=1)}
    if {"run_id", parent := "tags.mlflow.parentRunId"} <= set(table):
        others["Skipped, as the parent of other runs"] = table["run_id"].isin(table[parent].dropna())
    if "after" in roles:  # as Avalanche writes it
        others["Skipped, as from before any training"] = table[roles["after"]] == "None"
    for why, skipped in reversed(others.items()):
        counts[why, "row"] = skipped[table.index].sum()
        table = table[~skipped[table.index]]
    if table.empty:
        raise CltuneError("has no runs.")
    return table, status[table.index]


def as_they_ended(
    rows: pd.DataFrame, keys: list[str], columns: Columns, chance: float | None, counts: Counts
) -> pd.DataFrame:
    """The runs, each complete, failed, diverged at chance or in the stage "pruned"."""
    unscored = rows["faa"].isna() & (rows["status"] == "complete") & (rows["stage"] != "pruned")
    unscored |= (rows["status"] == "diverged") & (columns.unit == OWN)  # which has no level of chance
    rows = rows.assign(status=rows["status"].mask(unscored, "failed"))
    pruned, whole = rows["status"] == "pruned", rows["status"].isin(WHOLE)
    counts["Left out, as failed or without a score", "run"] = (rows["status"] == "failed").sum()
    counts["Left out, as ending early", "run"] = pruned.sum()
    for row in rows.index[pruned & ~whole.groupby([rows["contender"], rows["benchmark"]]).transform("any")]:
        after = columns.roles.get("after")
        advice = (
            f" If its runs are whole, keep only each run's last row and --ignore {after}." if after else ""
        )
        raise CltuneError(f"no run of the arm {rows.at[row, 'contender']!r} came to the end.{advice}")
    # Under a condition of its own, a run that ended early has no setting to lose to.
    rows = without_pruned_winners(rows[~pruned | whole.groupby(rows["arm"]).transform("any")], keys)
    if columns.is_export or not (diverged := (rows["status"] == "diverged").sum()):
        return rows
    counts["Diverged, and scored at chance", "run"] = diverged
    scale = 100 if columns.unit == "fraction" else 1
    return _diverged_at_chance(rows, chance and round(scale * chance, 10))


def without_pruned_winners(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The rows with each pruned run in the stage "pruned", or failed where its setting has whole runs.

    It was the weaker runs of such a setting that were stopped, so their absence must be seen.
    """
    pruned, settings = rows["status"] == "pruned", numbered_alike(rows, ["arm", "benchmark", *keys])
    beside = rows["status"].isin(WHOLE).groupby(settings).transform("any")
    status = rows["status"].mask(pruned, "complete").mask(pruned & beside, "failed")
    return rows.assign(status=status, stage=rows["stage"].mask(pruned & ~beside, "pruned"))


def _diverged_at_chance(rows: pd.DataFrame, chance: float | None) -> pd.DataFrame:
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
