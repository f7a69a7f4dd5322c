"""Reads what names a run: its arm, condition, benchmark, seed and order."""

from typing import Any
from unicodedata import normalize

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import Numbers, fault, first_row, refuse_formula_errors
from cltune.results.conditions import MAX_CELLS, condition_text, name_under
from cltune.results.study import UNNAMED_BENCHMARK

MOST_ARMS = 200
DEFAULTS = {
    "arm": "default",
    "seed": 0,
    "order": "natural",
    "benchmark": UNNAMED_BENCHMARK,
    "stage": "search",
}


def read_labels(
    table: pd.DataFrame, roles: dict[str, str], axes: dict[str, str], numbers: Numbers
) -> tuple[pd.DataFrame, dict[str, dict[str, Any]]]:
    """A column for each label, and by arm its condition. An arm's name includes its condition."""
    rows = pd.DataFrame(
        {role: _labels(role, table, roles, numbers) for role in DEFAULTS}, table.index, dtype=object
    )
    _check_arms(rows["arm"], roles.get("arm", ""))
    rows["arm"], conditions = _under_conditions(rows["arm"], table, axes, numbers)
    rows["condition"] = rows["arm"].map(
        {arm: condition_text(conditions.get(arm, {})) for arm in set(rows["arm"])}
    )
    told = numbers.column(table[roles["task_identity"]]) if "task_identity" in roles else rows["arm"]
    rows["task_identity"] = pd.Series([v if isinstance(v, bool) else None for v in told], rows.index, object)
    return rows, conditions


def _labels(role: str, table: pd.DataFrame, roles: dict[str, str], numbers: Numbers) -> Any:
    if role not in roles:
        return DEFAULTS[role]
    cells = table[roles[role]]
    if (row := first_row(cells.isna())) is not None:
        raise fault(
            row, roles[role], f"is empty. Give every run its {role}, and remove rows that are no runs."
        )
    refuse_formula_errors(cells)
    if role not in ("seed", "order"):
        return cells.map(str)
    values = numbers.column(cells, small=role == "order")
    whole = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    if role == "order":
        return [str(value if type(value) is int else cell) for value, cell in zip(whole, cells, strict=True)]
    for row, seed in zip(cells.index, whole, strict=True):
        if type(seed) is not int or not abs(seed) < 2**63:
            raise fault(row, roles[role], f"a seed must be a whole number, not {cells[row]!r}.")
    return whole


def _check_arms(arms: pd.Series, column: str) -> None:
    spelling: dict[str, str] = {}
    for row, arm in arms.drop_duplicates().items():
        if (first := spelling.setdefault(normalize("NFKC", arm).casefold().rstrip("."), arm)) != arm:
            cause = "differ only in letter case, the form of their letters or a full stop"
            raise fault(row, column, f"{arm!r} and {first!r} {cause}. Spell them alike, or apart.")
        if len(spelling) > MOST_ARMS or len(arm) > 200:
            raise fault(row, column, f"the limit is {MOST_ARMS} arms, with names of at most 200 characters.")


def _under_conditions(
    arms: pd.Series, table: pd.DataFrame, axes: dict[str, str], numbers: Numbers
) -> tuple[pd.Series, dict[str, dict[str, Any]]]:
    if not axes:
        return arms, {}
    for column in axes.values():
        refuse_formula_errors(table[column])
        if (row := first_row(table[column].isna())) is not None:
            raise fault(row, column, "is empty. Give every run its condition.")
    levels = zip(*(numbers.column(table[column]) for column in axes.values()), strict=True)
    own = [dict(zip(axes, values, strict=True)) for values in levels]
    names = [name_under(arm, condition) for arm, condition in zip(arms, own, strict=True)]
    if len(conditions := dict(zip(names, own, strict=True))) > MAX_CELLS:
        raise CltuneError(
            f"it has {len(conditions):,} arms × conditions, more than the limit of {MAX_CELLS:,}."
        )
    return pd.Series(names, arms.index, object), conditions
