"""Checks a table, and brings it to one form: a row for each run, with known columns and typed cells."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing import ambiguous_columns, statuses
from cltune.importing.cells import Numbers, cleaned, fault, first_row, plain_text, refuse_formula_errors
from cltune.importing.columns import MOST_HYPERPARAMETERS, Columns, Layout, key_of
from cltune.importing.long_tables import folded_tasks, last_rows
from cltune.importing.reader import check_size
from cltune.importing.run_names import read_labels
from cltune.importing.scores import read_scores, refuse_fractions, with_matrices
from cltune.importing.tools import MATRICES, flattened
from cltune.report.wording import counted, listed
from cltune.results.conditions import condition_text, contender_of
from cltune.results.scores import is_objective
from cltune.results.stages import LABELS
from cltune.results.study import ABOUT, NUMBERS, ArmInfo

_NAMING = ["arm", "benchmark", "task_identity", "stage", "trial", "seed", "order"]


@dataclass(frozen=True)
class Runs:
    """A checked table.

    rows: by the user's row number. keys: its settings. about: by arm, from cltune's own export.
    conditions: by arm, whose name includes it. arms: by name, if their source describes them.
    """

    rows: pd.DataFrame
    keys: list[str]
    about: dict[str, dict[str, Any]]
    notes: list[str]
    conditions: dict[str, dict[str, Any]]
    arms: dict[str, ArmInfo] = field(default_factory=dict)


def read_runs(frame: pd.DataFrame, layout: Layout) -> Runs:
    check_size(*frame.shape)
    described = json.loads(frame.attrs.get(ABOUT, "{}"))
    if any(is_objective(str(name)) for name in frame.columns):
        raise CltuneError(
            "is the export of an Optuna study. Import that study, or share it with `cltune pack`."
        )
    frame = flattened(frame)
    columns = Columns([plain_text(str(name)) for name in frame.columns], layout)
    cells = {name: list(map(cleaned, frame.iloc[:, at].tolist())) for at, name in enumerate(columns.names)}
    table = pd.DataFrame(cells, frame.index, dtype=object)
    table = table[table.notna().sum(axis=1) > 1]  # not the empty rows, nor a remark below the table
    roles, unit = columns.roles, layout.unit or columns.unit
    if "stage" in roles and not set(table[roles["stage"]]) <= set(LABELS):
        del roles["stage"]  # the user's own
    # cltune's own export says what each column and run is, so there is nothing to doubt or to work out.
    exported = bool(described) or ABOUT in roles
    for name in columns.ignored_statuses:
        statuses.refuse_hidden_statuses(table[name])
    table, said, skipped = _without_other_rows(table, columns)
    numbers = Numbers(table[roles["faa"]])
    if not exported:
        roles |= ambiguous_columns.draw_roles(table, roles, columns.free, numbers)
    settings = columns.settings(table)
    if not exported:
        settings = ambiguous_columns.unambiguous_settings(table, roles, columns.free, settings, numbers)
    unused = [name for name in columns.without_role if name not in settings and table[name].count()]

    rows, conditions = read_labels(table, roles, columns.axes, numbers)
    about = _about(described, table, roles, rows)
    rows["trial"] = numbers.column(table[roles["trial"]]) if about and "trial" in roles else None
    scores, unsigned = read_scores(table, roles, numbers, unit)
    values, keys = _settings(table, settings, numbers)
    rows = pd.concat([rows, said.rename("status"), scores, values, _places(table, roles, numbers)], axis=1)
    rows, repeated = _without_repeats(with_matrices(rows, table, roles), list(keys), table, columns)
    runs = statuses.numbered_alike(rows, [*_NAMING, *keys])
    if not unit and not about:
        refuse_fractions(rows, runs, unsigned.loc[rows.index], roles)
    rows = _one_row_each(rows, runs, list(keys), columns)
    pruned = int((rows["status"] == "pruned").sum())
    failed = int((rows["status"] == "failed").sum())
    rows = statuses.without_pruned_winners(rows, list(keys), roles)
    if layout.hyperparameters is None and not columns.tool.marks and not about:
        ambiguous_columns.refuse_measurements(
            rows[(rows["status"] != "failed") & (rows["stage"] != "pruned")], keys
        )
    at_chance: list[str] = []
    if not about:
        rows, at_chance = statuses.diverged_at_chance(rows, layout.chance, unit)
    if len(searched := varying(rows, list(keys))) > MOST_HYPERPARAMETERS:
        raise CltuneError(
            f"{len(searched)} columns vary, more than the limit of {MOST_HYPERPARAMETERS}. Use "
            "--hyperparameters."
        )
    tiny = (rows["faa"] > 0) & (rows["faa"] <= 1) & (rows["status"] == "complete")
    counts = skipped | repeated
    counts["Left out, as failed or without a score", "run"] = failed
    counts["Stopped early, and so not chosen", "run"] = pruned
    counts["Read as scoring at most 1%", "run"] = int(tiny.sum())
    notes = [*_notes(rows, conditions, columns, searched, unused), *at_chance, *counts_text(counts)]
    return Runs(rows.drop(columns=["condition", "after", "task"]), list(keys), about, notes, conditions)


def varying(rows: pd.DataFrame, keys: list[str]) -> list[str]:
    """The keys that differ within an arm. A failed run may have logged none of them."""
    scored = rows[rows["status"] != "failed"]
    return [key for key in keys if scored[key].groupby(scored["arm"]).nunique(dropna=False).max() > 1]


def _without_other_rows(
    table: pd.DataFrame, columns: Columns
) -> tuple[pd.DataFrame, pd.Series, dict[tuple[str, str], int]]:
    """The rows that are runs, the status that each is given, and how many of which others there were."""
    roles, family = columns.roles, columns.tool.family
    said = statuses.statuses_said(table, roles.get("status"))
    parents = pd.Series(False, table.index)
    if family and set(family) <= set(table):
        parents = table[family[0]].isin(set(table[family[1]].dropna()))
    unscored = (table[roles["faa"]].isna() | (said == "failed")) & (said != "diverged")
    naming = [roles[role] for role in ("arm", "seed", "order", "benchmark") if role in roles]
    nameless = table[[*naming, *columns.axes.values()]].isna().any(axis=1)
    if parameters := columns.marked or [*naming, *columns.settings(table)]:
        nameless |= table[parameters].isna().all(axis=1)
    others = {
        ("Skipped, as the parent of other runs", "row"): parents,
        ("Skipped, as having no score and lacking parameters", "row"): unscored & nameless & ~parents,
    }
    if "after" in roles:  # as Avalanche writes it
        others["Skipped, as from before any training", "row"] = table[roles["after"]] == "None"
    kept = ~pd.concat(others.values(), axis=1).any(axis=1)
    if not kept.any():
        raise CltuneError("has no runs.")
    return table[kept], said[kept], {what: int(where.sum()) for what, where in others.items()}


def _settings(table: pd.DataFrame, names: list[str], numbers: Numbers) -> tuple[pd.DataFrame, dict[str, str]]:
    """The settings' values, and by key each one's column."""
    keys = {key_of(name): name for name in names}
    if len(keys) < len(names):
        raise CltuneError(f"two of the columns {listed(names)} differ only in their prefix. Use --ignore.")
    for name in names:
        refuse_formula_errors(table[name])
    values = {key: numbers.column(table[name]) for key, name in keys.items()}
    return pd.DataFrame(values, table.index, dtype=object), keys


def _places(table: pd.DataFrame, roles: dict[str, str], numbers: Numbers) -> pd.DataFrame:
    """The columns `after` and `task`, which place a row within its run."""
    places = pd.DataFrame(index=table.index, columns=["after", "task"], dtype=float)
    for role in [role for role in places if role in roles]:
        values = numbers.column(table[roles[role]])
        if (row := first_row(values.isna() & table[roles["faa"]].notna())) is not None:
            raise fault(row, roles[role], "is empty, so it is not known what the row's score is of.")
        if "after" in roles:
            if (row := first_row(values.map(lambda value: isinstance(value, str | bool)))) is not None:
                raise fault(
                    row, roles[role], f"{values[row]!r} is not a number. Count in the order of training."
                )
            values = values.astype(float)
        places[role] = values
    return places


def _about(
    described: dict[str, Any], table: pd.DataFrame, roles: dict[str, str], rows: pd.DataFrame
) -> dict[str, Any]:
    about = dict(described)
    texts = table[roles[ABOUT]].dropna() if ABOUT in roles else {}
    for row, text in texts.items():
        try:
            about[rows.at[row, "arm"]] = json.loads(text)
        except (ValueError, TypeError, RecursionError):
            raise fault(row, ABOUT, "is damaged. Remove this column.") from None
    return {arm: about[arm] for arm in rows["arm"].unique() if arm in about}


def _without_repeats(
    rows: pd.DataFrame, keys: list[str], table: pd.DataFrame, columns: Columns
) -> tuple[pd.DataFrame, dict[tuple[str, str], int]]:
    """The rows less those that another row of the same run replaces, and how many of which there were."""
    places = statuses.numbered_alike(rows, [*_NAMING, *keys, "after", "task"])
    whole = (rows["status"] == "diverged") | ((rows["status"] == "complete") & rows["faa"].notna())
    places = places.iloc[(~whole).argsort(kind="stable")]
    again = places.duplicated().reindex(rows.index)
    # A sampler may propose a setting twice. With the same scores, it was the same run.
    copies = again & whole & bool(columns.tool.marks)
    if copies.any():
        scores = [name for name in NUMBERS if "seconds" not in name]
        copies &= rows[[*scores, "status"]].assign(place=places).duplicated()
    if (row := first_row(again & whole & ~copies)) is not None:
        raise _same_run(rows, places.index[places == places[row]][0], row, keys, table, columns)
    return rows[~again], {
        ("Dropped, as the run was tried again", "failed attempt"): int((again & ~whole).sum()),
        ("Dropped, as repeating another run exactly", "row"): int(copies.sum()),
    }


def _same_run(
    rows: pd.DataFrame, first: Any, row: Any, keys: list[str], table: pd.DataFrame, columns: Columns
) -> CltuneError:
    run, roles = rows.loc[row], columns.roles
    names = [*columns.without_role, *(roles[role] for role in ("trial", "steps") if role in roles)]
    advice = "Remove one, or add a column that tells them apart."
    if differing := [name for name in names if name and table.at[first, name] != table.at[row, name]]:
        flag = "--column order=NAME" if "seed" in roles else "--column seed=NAME"
        advice = (
            f"They differ in {listed([shlex.quote(name) for name in differing])}. If one of those numbers "
            f"independent repeats, give {flag}. If it is a setting, list them all with --hyperparameters. "
            "Otherwise remove one row."
        )
    return CltuneError(
        f"rows {first} and {row} are the same run: the arm {run['arm']!r} with seed {run['seed']}, "
        f"order {run['order']} and the same {listed(varying(rows, keys) or ['setting'])}. {advice}"
    )


def _one_row_each(rows: pd.DataFrame, runs: pd.Series, keys: list[str], columns: Columns) -> pd.DataFrame:
    """A row for each run, with the status that it has come to."""
    roles = columns.roles
    if "task" in roles:
        rows = folded_tasks(rows, runs, roles, certain=roles["task"] == columns.tool.roles.get("task"))
    elif "after" in roles:
        rows = last_rows(rows, runs)
        rows = rows.assign(status=rows["status"].mask(statuses.ended_early(rows, keys), "pruned"))
    unscored = rows["faa"].isna() & (rows["status"] == "complete") & (rows["stage"] != "pruned")
    return rows.assign(status=rows["status"].mask(unscored, "failed"))


def counts_text(counts: Mapping[tuple[str, str], int]) -> list[str]:
    return [f"{what}: {counted(count, noun)}." for (what, noun), count in counts.items() if count]


def imported_text(
    rows: pd.DataFrame, conditions: dict[str, dict[str, Any]], tool: str, searched: list[str]
) -> Iterator[str]:
    arms = {contender_of(name, conditions.get(name, {})) for name in rows["arm"].unique()}
    under = len(set(map(condition_text, conditions.values())))
    within = f" in {counted(under, 'condition')}" if under else ""
    source = f", from {tool}" if tool else ""
    yield f"Imported: {counted(len(rows), 'run')} of {counted(len(arms), 'arm')}{within}{source}."
    yield f"Hyperparameters: {listed(searched) if searched else 'none'}."


def _notes(
    rows: pd.DataFrame,
    conditions: dict[str, dict[str, Any]],
    columns: Columns,
    searched: list[str],
    unused: list[str],
) -> Iterator[str]:
    yield from imported_text(rows, conditions, columns.tool.name, searched)
    if renamed := [
        f"{name} as {role}"
        for role, name in columns.roles.items()
        if key_of(name).lower() not in (role, f"param.{role}") and role not in MATRICES
    ]:
        yield f"Read {listed(renamed)}."
    if unused := [name or "one without a name" for name in unused if name != "run"]:
        yield f"Columns not used: {listed(unused)}."
    if absent := [role for role in ("arm", "seed", "order") if role not in columns.roles]:
        yield f"With no column for it, all runs count as having the same {listed(absent)}."
