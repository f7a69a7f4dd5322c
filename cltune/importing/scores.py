"""Reads a table's scores, and brings them to percent."""

import pandas as pd

from cltune.importing.cells import Numbers, refuse
from cltune.importing.columns import OWN
from cltune.results.scores import COLUMNS, score_of
from cltune.results.study import NUMBERS

_ONE_SCALE = "Fractions and percent cannot be mixed."


def read_scores(
    table: pd.DataFrame, roles: dict[str, str], numbers: Numbers, unit: str | None
) -> pd.DataFrame:
    """Every score and cost."""
    scores = pd.DataFrame(index=table.index, columns=list(NUMBERS), dtype=float)
    for role in [role for role in NUMBERS if role in roles]:
        cells, kind = table[roles[role]], score_of(role.removeprefix("cost_")).kind
        if unit != "fraction":
            cells = cells.mask(cells.map(type).eq(str), cells.astype(str).str.rstrip("% "))
        values = numbers.column(cells, small=kind != "cost" and unit != OWN)
        words = values.map(type).isin((str, bool))
        if kind == "cost" and words.any():
            continue  # such as "1h 3m", and nothing rests on it
        refuse(cells, words, "That is not a number. Each row must be one run.")
        scores[role] = values.astype(float)
        if kind != "cost" and unit != OWN:
            if unit == "fraction":
                refuse(cells, scores[role] > 1.000001, f"That is no fraction. {_ONE_SCALE}")
                scores[role] = (100 * scores[role]).round(10)
            lowest = 0 if kind == "accuracy" else -100
            refuse(cells, (scores[role] > 100.0001) | (scores[role] < lowest), "That is out of range.")
    return scores


def refuse_fractions(rows: pd.DataFrame, table: pd.DataFrame, roles: dict[str, str]) -> None:
    """Refuses a whole run with at most 1%. Only its worst case is often as low."""
    for role in COLUMNS:
        if role in roles and score_of(role).kind == "accuracy" and "wca" not in role:
            small = rows[role].between(0, 1, "right") & (rows["status"] == "complete")
            cause = f"That looks like a fraction. {_ONE_SCALE} If it is percent, give --unit percent."
            refuse(table.loc[rows.index, roles[role]], small, cause)
