"""Works out how each run ended, and keeps one that did not end well from helping its arm."""

import math
import re
import shlex

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import fault, first_row
from cltune.importing.columns import words_of
from cltune.outside.matrices import at_chance
from cltune.outside.statuses import MOST_CHANCE, status_of
from cltune.report.wording import counted
from cltune.results.scores import COLUMNS, COSTS, TASK_GIVEN, score_of

# Settings by which one whole run is longer than another.
_LENGTH = re.compile(r".*\b(epochs?|iters?|iterations?|steps?|rounds?)\b.*")
# In points: how far above the lowest score a diverged run's own may be, and still pass for chance.
_NEAR_CHANCE = 1


def statuses_said(table: pd.DataFrame, column: str | None) -> pd.Series:
    """For each row complete, diverged, pruned or failed, as the table has it."""
    if column is None:
        return pd.Series("complete", table.index, object)
    cells = table[column]
    known = {cell: "complete" if cell is None else status_of(cell) for cell in cells.unique()}
    statuses = pd.Series([known[cell] for cell in cells], table.index, object)
    if (row := first_row(statuses.isna())) is not None:
        advice = "Change it to the one that it means."
        if not any(map(status_of, known)):
            advice += f" If the column does not say how runs ended, give --ignore {shlex.quote(column)}."
        raise fault(row, column, f"{cells[row]!r} is not complete, diverged, pruned or failed. {advice}")
    return statuses


def refuse_hidden_statuses(cells: pd.Series) -> None:
    """Refuses to leave out a column that marks runs which must not count as complete."""
    if (row := first_row(cells.map(status_of).isin(("pruned", "diverged")))) is not None:
        raise fault(
            row,
            str(cells.name),
            f"is {cells[row]!r}, and without this column the run would count as complete.",
        )


def ended_early(rows: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Whether a run came less far than another on its benchmark that was set to be as long."""
    alike = ["benchmark", "condition", *(key for key in keys if _LENGTH.fullmatch(words_of(key)))]
    furthest = rows["after"].groupby(numbered_alike(rows, alike)).transform("max")
    return (rows["after"] < furthest) & (rows["status"] == "complete")


def numbered_alike(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """For each row a number, which it shares with the rows that agree with it in these columns."""
    values = rows[columns].astype(object)
    alike = pd.Series(
        list(values.where(values.notna(), None).itertuples(index=False, name=None)), dtype=object
    )
    return pd.Series(pd.factorize(alike)[0], rows.index)


def without_pruned_winners(rows: pd.DataFrame, keys: list[str], roles: dict[str, str]) -> pd.DataFrame:
    """The rows with each pruned run in the stage "pruned", or failed where its setting has whole runs.

    It was the weaker runs of such a setting that were stopped, so their absence must be seen.
    """
    pruned, whole = rows["status"] == "pruned", rows["status"].isin(("complete", "diverged"))
    rest = whole.groupby(numbered_alike(rows, ["arm", "benchmark"])).transform("any")
    if (row := first_row(pruned & ~rest)) is not None:
        advice = ""
        if "after" in roles and "task" not in roles and rows["after"].nunique() > 1:
            advice = (
                f" Its {roles['after']!r} is below that of other runs. If they are whole all the same, "
                "remove every row that is not, and then that column."
            )
        raise CltuneError(
            f"row {row}: no run of the arm {rows.at[row, 'arm']!r} came to the end, so it has no final "
            f"score.{advice}"
        )
    beside = whole.groupby(numbered_alike(rows, ["arm", "benchmark", "task_identity", *keys])).transform(
        "any"
    )
    status = rows["status"].mask(pruned, "complete").mask(pruned & beside, "failed")
    return rows.assign(status=status, stage=rows["stage"].mask(pruned & ~beside, "pruned"))


def diverged_at_chance(
    rows: pd.DataFrame, chance: float | None, unit: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """The rows with each diverged run at chance in whatever its arm reports, and a note that says so."""
    diverged = rows["status"] == "diverged"
    if not diverged.any():
        return rows, []
    guessing = _chance_of(rows, diverged, chance, unit)
    complete = rows[rows["status"] == "complete"]
    columns = {name: rows[name].to_dict() for name in (*COLUMNS, "test", "validation") if name not in COSTS}
    for (arm, benchmark), own in rows[diverged].groupby(["arm", "benchmark"]):
        peers = complete[complete["benchmark"] == benchmark]
        peers = peers[peers["arm"] == arm] if (peers["arm"] == arm).any() else peers
        for name, cells in columns.items():
            if name in ("test", "validation"):
                tasks = max(map(len, peers[name]), default=0)
                cells |= {row: at_chance([], tasks, guessing[row]) for row in own.index}
            elif name.removeprefix("val_") == TASK_GIVEN:
                # It has a chance of its own, which only a row that is at chance already can give.
                cells |= {row: math.nan for row in own.index if own.at[row, "faa"] != guessing[row]}
            elif name == "faa" or peers[name].count():
                cells |= {
                    row: guessing[row] if score_of(name).kind == "accuracy" else 0.0 for row in own.index
                }
            else:
                cells |= dict.fromkeys(own.index, math.nan)
    low, high = (f"{value:.4g}%" for value in (guessing.min(), guessing.max()))
    span = low if low == high else f"{low} to {high}"
    note = f"Diverged, and scored at chance: {counted(len(guessing), 'run')}, at {span}."
    scored = {name: pd.Series(list(cells.values()), rows.index) for name, cells in columns.items()}
    return rows.assign(**scored), [note]


def _chance_of(rows: pd.DataFrame, diverged: pd.Series, chance: float | None, unit: str | None) -> pd.Series:
    """By diverged row, the accuracy of guessing: as given, or else its own score if that can be it."""
    several = rows.loc[diverged, "benchmark"].nunique() > 1
    in_rows = "write each benchmark's accuracy of guessing as the faa of its diverged rows"
    example = f"as in --chance {0.1 if unit == 'fraction' else 10} for ten classes"
    if chance is not None:
        if several:
            raise CltuneError(f"--chance: runs diverged on several benchmarks. Instead, {in_rows}.")
        if (percent := round(100 * chance, 10) if unit == "fraction" else chance) > MOST_CHANCE:
            raise CltuneError(
                f"--chance: guessing cannot score {percent:g}%. Use the scores' unit, {example}."
            )
        return pd.Series(percent, rows.index[diverged], float)
    lowest = rows["faa"].groupby(rows["benchmark"]).transform("min").clip(upper=MOST_CHANCE)
    if (row := first_row(diverged & ~(rows["faa"] <= lowest + _NEAR_CHANCE))) is not None:
        own = (
            "it has no score" if math.isnan(rows.at[row, "faa"]) else f"{rows.at[row, 'faa']:g} is above that"
        )
        advice = f"Please {in_rows}" if several else f"Give the final accuracy of guessing, {example}"
        raise CltuneError(f"row {row}: a run that diverged counts at chance, and {own}. {advice}.")
    return rows.loc[diverged, "faa"]
