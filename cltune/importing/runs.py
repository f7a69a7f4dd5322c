"""Checks a table, and brings it to one form: a row for each run, with known columns and typed cells."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import Numbers, refuse
from cltune.importing.columns import MATRICES, OWN, Columns, Layout, key_of
from cltune.importing.exports import About, descriptions
from cltune.importing.long_tables import folded
from cltune.importing.proposals import looks_like, proposed
from cltune.importing.reader import cleaned_table
from cltune.importing.run_names import DEFAULTS, read_labels
from cltune.importing.scores import read_scores, refuse_fractions
from cltune.importing.statuses import WHOLE, Counts, as_they_ended, numbered_alike, only_runs
from cltune.report.wording import counted, listed
from cltune.results.conditions import condition_text, contender_of, is_budget
from cltune.results.scores import objective_column
from cltune.results.study import NUMBERS, ArmInfo
from cltune.support.text import first_few

MOST_HYPERPARAMETERS = 50
_OPTUNAS = re.compile(r"number|duration|value|(values|datetime|params|user_attrs|system_attrs)_.*")


@dataclass(frozen=True)
class Runs:
    """A checked table.

    rows: by the user's row number. keys: its settings. about: by arm, from cltune's own export.
    conditions: by arm, whose name includes it. arms: by name, if their source describes them.
    """

    rows: pd.DataFrame
    keys: list[str]
    about: dict[str, About]
    notes: list[str]
    conditions: dict[str, dict[str, Any]]
    arms: dict[str, ArmInfo] = field(default_factory=dict)


def read_runs(frame: pd.DataFrame, layout: Layout, call: Callable[[Layout], str] = str) -> Runs:
    """call: how the user would ask again, with other flags."""
    table, described = descriptions(cleaned_table(frame), frame.attrs)
    searched = [key for about in described.values() for key in about.arm.space]
    columns, counts = Columns(list(table), layout, searched if described else None), Counts()
    roles, numbers = columns.roles, Numbers(table[columns.roles["faa"]])
    if columns.is_optunas:
        _place_optunas_own(columns)
    table, status = only_runs(table, columns, counts)
    as_written = read_scores(table, {"faa": roles["faa"]}, numbers, OWN)["faa"]
    typed = table.map(numbers.value).assign(**{roles["faa"]: as_written})[status != "failed"]
    _ask(frame, typed, columns, layout, call)
    notes = [] if described else _budgets_as_conditions(typed, columns)

    rows, conditions = read_labels(table, columns, numbers)
    about = {rows["arm"].get(where, where): own for where, own in described.items()}
    values = {key_of(name): numbers.column(table[name]) for name in columns.settings}
    if len(keys := list(values)) < len(columns.settings) or len(keys) > MOST_HYPERPARAMETERS:
        raise CltuneError(f"give at most {MOST_HYPERPARAMETERS} hyperparameters, each with its own name.")
    rows = rows.join(read_scores(table, roles, numbers, columns.unit))
    rows = rows.assign(status=status, **values, **_within_runs(table, roles, numbers))
    rows = _joined(rows.assign(run=numbered_alike(rows, [*DEFAULTS, *keys])), table, columns, counts)
    rows = folded(rows, columns, notes) if roles.keys() & {"task", "after"} else rows
    if not columns.unit:
        refuse_fractions(rows, table, roles)
    rows = as_they_ended(rows, keys, columns, layout.chance, counts)
    if layout.minimize:
        score = objective_column("minimize", roles["faa"])
        rows = rows.rename(columns={"faa": score, "val_faa": f"val_{score}"})
        rows = rows.drop(columns=[*MATRICES, *NUMBERS], errors="ignore")
        notes.append(f"Lower {roles['faa']} is better.")
    notes = [*imported_text(rows, conditions, "", varying(rows, keys)), *_on_columns(roles), *notes]
    about = {arm: about[arm] for arm in rows["arm"].unique() if arm in about}
    return Runs(rows, keys, about, [*dict.fromkeys(notes), *counts_text(counts)], conditions)


def varying(rows: pd.DataFrame, keys: list[str]) -> list[str]:
    """The keys that differ within an arm. A failed run may have logged none of them."""
    scored = rows[rows["status"] != "failed"]
    return [key for key in keys if scored[key].groupby(scored["arm"]).nunique(dropna=False).max() > 1]


def _place_optunas_own(columns: Columns) -> None:
    """Its parameters are settings, and the rest is not. It does not say which is a seed or a budget."""
    own = [name for name in columns.unplaced if _OPTUNAS.fullmatch(name) and not looks_like("seed", name)]
    columns.settings += [name for name in own if name.startswith("params_") or is_budget(key_of(name))]
    columns.unplaced = [name for name in columns.unplaced if name not in own]


def _ask(
    frame: pd.DataFrame, typed: pd.DataFrame, columns: Columns, layout: Layout, call: Callable[[Layout], str]
) -> None:
    """Stops with one complete call, unless the user has said all that there is to say."""
    proposal, lines = proposed(typed, columns, layout)
    score = columns.roles["faa"]
    if not layout.minimize and re.search(r"(?i)(^|[\W_])(err(or)?(.?rate)?|loss)\W*$", score):
        proposal, lines = replace(proposal, minimize=True), [*lines, f"{score}: lower is better"]
    elif not columns.unit and 0 < typed[score].max() <= 1:
        proposal, lines = replace(proposal, unit="fraction"), [*lines, f"{score} (at most 1): fractions"]
    if not lines:
        return
    advice = "If that is right, go on as below. If not, change it there."
    try:
        read_runs(frame, proposal)
    except CltuneError as error:
        advice = f"That is not enough: {error}\nOnce that is mended, go on as below."
    listing = "".join(f"  {line}\n" for line in lines)
    raise CltuneError(f"say what these columns are. cltune proposes:\n{listing}{advice}\n  {call(proposal)}")


def _within_runs(table: pd.DataFrame, roles: dict[str, str], numbers: Numbers) -> dict[str, Any]:
    """The columns `task` and `after`, which place a row within its run, and its matrices or []."""
    found: dict[str, Any] = {"task": None, "after": 0.0}
    for role in found.keys() & roles.keys():
        cells = table[roles[role]]
        refuse(cells, cells.isna() & table[roles["faa"]].notna(), "So it is not known what its score is of.")
        found[role] = numbers.column(cells)
        if role == "after":
            refuse(cells, found[role].map(type).eq(str), "Count how far the run had come, in numbers.")
            found[role] = found[role].astype(float)
    for name in MATRICES:
        texts = table[roles[name]] if name in roles else [None] * len(table)
        found[name] = pd.Series([json.loads(text or "[]") for text in texts], table.index, object)
    return found


def _budgets_as_conditions(typed: pd.DataFrame, columns: Columns) -> list[str]:
    """More of a budget always wins, so it is no choice. One that is fixed is kept, to be compared."""
    arms = typed.get(columns.roles.get("arm"), pd.Series(0, typed.index))
    budgets = [name for name in columns.settings + columns.unplaced if is_budget(key_of(name))]
    tuned = [name for name in budgets if typed[name].groupby(arms).nunique(dropna=False).max() > 1]
    columns.axes += tuned
    columns.settings = [name for name in dict.fromkeys(columns.settings + budgets) if name not in tuned]
    return [f"A budget is never tuned, so {name} is a condition." for name in tuned]


def _joined(rows: pd.DataFrame, table: pd.DataFrame, columns: Columns, counts: Counts) -> pd.DataFrame:
    """One row for each moment of a run. Rows that each have other scores of it are joined."""
    places = numbered_alike(rows, ["run", "after", "task"])
    whole = rows["status"].isin(WHOLE)
    retried = ~whole & (whole.groupby(places).transform("any") | places.duplicated())
    counts["Dropped, as the run was tried again", "failed attempt"] = retried.sum()
    rows, places = rows[~retried], places[~retried]
    twice = rows[["faa", "val_faa"]].notna().groupby(places).cumsum().max(axis=1) > 1
    counts["Averaged with an earlier trial of the same setting and seed", "trial"] = twice.sum()
    for row in () if columns.is_optunas else rows.index[twice]:  # a sampler may propose a setting again
        first = places.index[places == places[row]][0]
        causes = [f"{name} is empty in every row" for name in table if not table[name].count()]
        differing = (name for name in columns.ignored if table.at[first, name] != table.at[row, name])
        causes += [f"{name} differs, but is ignored" for name in differing]
        why = f" ({first_few(causes, 5, '; ')})" if causes else ""
        raise CltuneError(
            f"no arm, seed, order or hyperparameter tells rows {first} and {row} apart{why}. Give each run "
            "its own, or remove one."
        )
    diverged = (rows["status"] == "diverged").groupby(places).transform("any")
    means = rows[list(NUMBERS)].groupby(places).transform("mean")
    return rows.assign(**means, status=rows["status"].mask(diverged, "diverged"))[~places.duplicated()]


def counts_text(counts: Counts) -> list[str]:
    return [f"{what}: {counted(count, noun)}." for (what, noun), count in counts.items() if count]


def imported_text(
    rows: pd.DataFrame, conditions: dict[str, dict[str, Any]], source: str, searched: list[str]
) -> Iterator[str]:
    present = {name: conditions.get(name, {}) for name in rows["arm"].unique()}
    arms = {contender_of(name, condition) for name, condition in present.items()}
    under = len({condition_text(condition) for condition in present.values() if condition})
    within = f" in {counted(under, 'condition')}" if under else ""
    yield f"Imported: {counted(len(rows), 'run')} of {counted(len(arms), 'arm')}{within}{source}."
    yield f"Hyperparameters: {listed(searched) if searched else 'none'}."


def _on_columns(roles: dict[str, str]) -> Iterator[str]:
    others = {role: name for role, name in roles.items() if name.lower() not in (role, MATRICES.get(role))}
    if renamed := [f"{name} as {role}" for role, name in others.items()]:
        yield f"Read {listed(renamed)}."
    if absent := [role for role in ("arm", "seed", "order") if role not in roles]:
        yield f"With no column for it, all runs count as having the same {listed(absent)}."
