"""Reads what names a run: its arm, condition, benchmark, seed and order."""

from typing import Any
from unicodedata import normalize

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import Numbers, refuse
from cltune.importing.columns import Columns, key_of
from cltune.results.conditions import CONDITION, MAX_CELLS, condition_text, level_text, name_under
from cltune.results.stages import LABELS
from cltune.results.study import UNNAMED_BENCHMARK

MOST_ARMS = 200
DEFAULTS = {"arm": "default", "seed": 0, "order": "natural", "benchmark": UNNAMED_BENCHMARK}
DEFAULTS |= {"stage": "search", "trial": None, "task_identity": None}


def read_labels(
    table: pd.DataFrame, columns: Columns, numbers: Numbers
) -> tuple[pd.DataFrame, dict[str, dict[str, Any]]]:
    """A column for each label, and by arm its condition. An arm's name includes its condition."""
    labels = {role: _labels(role, table[n], numbers) for role, n in columns.roles.items() if role in DEFAULTS}
    rows = pd.DataFrame(DEFAULTS | labels, table.index, dtype=object)
    axes = {key_of(n).removeprefix("param.").removeprefix(f"{CONDITION}."): n for n in columns.axes}
    levels = {axis: numbers.column(table[name].fillna("none")).tolist() for axis, name in axes.items()}
    own = [{axis: values[at] for axis, values in levels.items()} for at in range(len(rows))]
    names = list(map(name_under, rows["arm"], own))
    conditions = dict(zip(names, own, strict=True))
    if rows["arm"].nunique() > MOST_ARMS or len(conditions) > MAX_CELLS:
        raise CltuneError(f"the limit is {MOST_ARMS} arms, and {MAX_CELLS:,} arms × conditions.")
    return rows.assign(contender=rows["arm"], arm=names, condition=list(map(condition_text, own))), conditions


def _labels(role: str, cells: pd.Series, numbers: Numbers) -> pd.Series:
    values = numbers.column(cells, small=role != "seed")
    if role in ("trial", "task_identity"):
        return values.where(values.map(type).isin((int, bool)), None)
    refuse(cells, cells.isna(), f"Give every run its {role}, and remove rows that are no runs.")
    texts = values.map(level_text)
    if role == "seed":
        refuse(cells, ~texts.str.fullmatch(r"-?\d{1,19}"), "A seed must be a whole number.")
        refuse(cells, texts.map(lambda text: abs(int(text)) >= 2**63), "That is too large for a seed.")
        return texts.map(int)
    names = texts.where(texts.str.isdecimal(), cells.map(str)) if role == "order" else cells.map(str)
    if role == "stage":
        refuse(cells, ~names.isin(LABELS), "That is no stage of cltune's export.")
    if role == "arm":
        refuse(cells, names.str.len() > 200, "An arm's name has at most 200 characters.")
        plain = names.map(lambda arm: normalize("NFKC", arm).casefold().rstrip("."))
        cause = "Another arm differs from it only in letter case, the form of its letters or a full stop."
        refuse(cells, plain.duplicated() & ~names.duplicated(), f"{cause} Spell them alike, or apart.")
    return names
