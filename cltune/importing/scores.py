"""Reads a table's scores, and brings them to percent."""

import json

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import Numbers, fault, first_row
from cltune.importing.tools import MATRICES
from cltune.metrics import faa
from cltune.outside.returned import checked_results
from cltune.results.scores import score_of
from cltune.results.study import NUMBERS

_ONE_SCALE = "Fractions and percent cannot be mixed. Put all scores on one scale."


def read_scores(
    table: pd.DataFrame, roles: dict[str, str], numbers: Numbers, unit: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every score and cost, and for the accuracies, which cells gave no percent sign."""
    scores = pd.DataFrame(index=table.index, columns=list(NUMBERS), dtype=float)
    unsigned = pd.DataFrame(index=table.index)
    for role in [role for role in NUMBERS if role in roles]:
        cells, kind = table[roles[role]], score_of(role.removeprefix("cost_")).kind
        signed = cells.map(lambda cell: isinstance(cell, str) and cell.endswith("%")).astype(bool)
        cells = cells.mask(signed, cells[signed].map(lambda cell: cell.rstrip("% ")))
        values = numbers.column(cells, small=kind != "cost")
        wrong = [row for row, value in values.items() if isinstance(value, str | bool)]
        if wrong and kind == "cost":
            continue  # such as "1h 3m", and nothing rests on it
        if wrong:
            raise fault(
                wrong[0], roles[role], f"{cells[wrong[0]]!r} is not a number. Each row must be one run."
            )
        values = values.astype(float)
        if kind != "cost":
            if unit == "fraction" and (row := first_row(~signed & (values > 1.000001))) is not None:
                raise fault(row, roles[role], f"{values[row]:g} is no fraction. {_ONE_SCALE}")
            values = values.where(signed | (unit != "fraction"), (100 * values).round(10))
            lowest = 0 if kind == "accuracy" else -100
            if (row := first_row((values > 100.0001) | (values < lowest))) is not None:
                raise fault(row, roles[role], f"{values[row]:g} percent is out of range.")
        if kind == "accuracy":
            unsigned[role] = ~signed
        scores[role] = values
    return scores, unsigned


def refuse_fractions(
    rows: pd.DataFrame, runs: pd.Series, unsigned: pd.DataFrame, roles: dict[str, str]
) -> None:
    """Refuses a run none of whose accuracies in a column is above 1. runs: a number for each row's run."""
    for role in unsigned:
        # A run's worst case is often under one percent, but hardly that of a whole arm.
        best = rows[role].where(unsigned[role], 100).groupby(rows["arm"] if "wca" in role else runs)
        small = (best.transform("max") <= 1) & (rows[role] > 0) & (rows["status"] == "complete")
        if (row := first_row(small)) is None:
            continue
        for other in (role, *unsigned):
            if (large := first_row(rows[other] > 1)) is not None:
                raise fault(
                    row,
                    roles[role],
                    f"{rows.at[row, role]:g} looks like a fraction, but row {large} has "
                    f"{rows.at[large, other]:g} under {roles[other]!r}. {_ONE_SCALE} Only if this run really "
                    f"scored {rows.at[row, role]:g}%, give --unit percent.",
                )
        raise fault(row, roles[role], "no score is above 1. If they run from 0 to 1, give --unit fraction.")


def with_matrices(rows: pd.DataFrame, table: pd.DataFrame, roles: dict[str, str]) -> pd.DataFrame:
    """The rows with the columns `test` and `validation`: each run's matrix where the table has it, or []."""
    found: dict[str, list[list[list[float]]]] = {role: [[]] * len(rows) for role in MATRICES}
    for role in [role for role in MATRICES if role in roles]:
        for at, (row, text) in enumerate(table[roles[role]].items()):
            try:
                if text is not None:
                    found[role][at] = checked_results({"test": json.loads(text), "unit": "percent"}, None)[
                        "test"
                    ]
            except (CltuneError, ValueError, TypeError, RecursionError) as error:
                raise fault(row, roles[role], str(error)) from None
    rows = rows.assign(**{role: pd.Series(found[role], rows.index, object) for role in MATRICES})
    validated = rows["validation"][rows["validation"].map(bool)]
    return rows.assign(val_faa=rows["val_faa"].fillna(validated.map(faa).astype(float)))
