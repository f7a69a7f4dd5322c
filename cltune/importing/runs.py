"""Checks a table, and brings it to one form: a row for each run, with known columns and typed cells."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cltune.analysis.wording import counted, listed
from cltune.errors import CltuneError
from cltune.importing.cells import Numbers, cleaned, fault
from cltune.importing.columns import MOST_HYPERPARAMETERS, Layout, axes_of, key_of, roles_of, settings_of
from cltune.importing.files import check_size
from cltune.results.conditions import MAX_CELLS, condition_text, contender_of, name_under
from cltune.results.scores import score_of
from cltune.results.study import ABOUT, NUMBERS, UNNAMED_BENCHMARK

MOST_ARMS = 200
_STAGES = {"search", "pruned", "tuning", "final", "confirm", "verdict"}
_STATUSES = {"diverged": "diverged"} | dict.fromkeys(
    ("complete", "completed", "finished", "done", "ok", "success"), "complete"
)
_STATUSES |= dict.fromkeys(
    ("failed", "fail", "crashed", "killed", "error", "running", "pending", "scheduled"), "failed"
)
_DEFAULTS = {
    "arm": "default",
    "seed": 0,
    "order": "natural",
    "benchmark": UNNAMED_BENCHMARK,
    "stage": "search",
}


@dataclass(frozen=True)
class Runs:
    """A checked table.

    rows: by the user's row number. keys: its settings. about: by arm, from cltune's own export.
    conditions: by arm, whose name includes it.
    """

    rows: pd.DataFrame
    keys: list[str]
    about: dict[str, dict[str, Any]]
    notes: list[str]
    conditions: dict[str, dict[str, Any]]


def read_runs(frame: pd.DataFrame, layout: Layout) -> Runs:
    check_size(*frame.shape)
    names = [str(name).strip() for name in frame.columns]
    roles = roles_of(names, layout)
    columns = {name: list(map(cleaned, frame.iloc[:, at].tolist())) for at, name in enumerate(names)}
    table = pd.DataFrame(columns, frame.index, dtype=object)
    table = table[table.notna().sum(axis=1) > 1]  # not the empty rows, nor a remark below the table
    if table.empty:
        raise CltuneError("has no runs.")
    if "stage" in roles and not set(table[roles["stage"]]) <= _STAGES:
        del roles["stage"]  # the user's own
    numbers = Numbers(table[roles["faa"]])
    settings, left_out = settings_of(table, roles, layout)
    rows = pd.DataFrame(
        {role: _labels(role, table, roles, numbers) for role in _DEFAULTS}, table.index, dtype=object
    )
    _check_arms(rows["arm"], roles.get("arm", ""))
    rows["arm"], conditions = _under_conditions(rows["arm"], table, axes_of(names, roles), numbers)
    rows = rows.assign(**_scores(table, roles, numbers, rows["arm"], layout.unit))
    rows["status"] = _statuses(table, roles).where(rows["faa"].notna(), "failed")
    told = numbers.column(table[roles["task_identity"]]) if "task_identity" in roles else rows["arm"]
    rows["task_identity"] = pd.Series([v if isinstance(v, bool) else None for v in told], rows.index, object)
    about = _about(frame, table, roles, rows)
    rows["trial"] = numbers.column(table[roles["trial"]]) if about and "trial" in roles else None
    keys = {key_of(name): name for name in settings}
    if len(keys) < len(settings):
        raise CltuneError(f"two of the columns {listed(settings)} differ only in their prefix. Use --ignore.")
    rows = pd.concat([rows, *(numbers.column(table[name]).rename(key) for key, name in keys.items())], axis=1)
    if layout.hyperparameters is None and not about:
        _refuse_unknown_metrics(rows, keys)
    rows, replaced = _without_duplicates(rows, list(keys))
    if len(searched := varying(rows, list(keys))) > MOST_HYPERPARAMETERS:
        raise CltuneError(
            f"{len(searched)} columns vary, more than the limit of {MOST_HYPERPARAMETERS}. Use "
            "--hyperparameters."
        )
    notes = list(_notes(rows, conditions, roles, searched, left_out, replaced))
    return Runs(rows, list(keys), about, notes, conditions)


def varying(rows: pd.DataFrame, keys: list[str]) -> list[str]:
    """The keys that differ within an arm. A failed run may have logged none of them."""
    scored = rows[rows["status"] != "failed"]
    return [key for key in keys if scored[key].groupby(scored["arm"]).nunique(dropna=False).max() > 1]


def _first(where: pd.Series) -> Any:
    """The first row in which something holds, or None."""
    return next(iter(where.index[where]), None)


def _labels(role: str, table: pd.DataFrame, roles: dict[str, str], numbers: Numbers) -> Any:
    if role not in roles:
        return _DEFAULTS[role]
    cells = table[roles[role]]
    if (row := _first(cells.isna())) is not None:
        raise fault(
            row, roles[role], f"is empty. Give every run its {role}, and remove rows that are no runs."
        )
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
        if (first := spelling.setdefault(arm.casefold(), arm)) != arm:
            raise fault(
                row, column, f"{arm!r} and {first!r} differ only in letter case. Spell them alike, or apart."
            )
        if len(spelling) > MOST_ARMS or len(arm) > 200:
            raise fault(row, column, f"the limit is {MOST_ARMS} arms, with names of at most 200 characters.")


def _under_conditions(
    arms: pd.Series, table: pd.DataFrame, axes: dict[str, str], numbers: Numbers
) -> tuple[pd.Series, dict[str, dict[str, Any]]]:
    if not axes:
        return arms, {}
    for column in axes.values():
        if (row := _first(table[column].isna())) is not None:
            raise fault(row, column, "is empty. Give every run its condition.")
    levels = zip(*(numbers.column(table[column]) for column in axes.values()), strict=True)
    own = [dict(zip(axes, values, strict=True)) for values in levels]
    names = [name_under(arm, condition) for arm, condition in zip(arms, own, strict=True)]
    if len(conditions := dict(zip(names, own, strict=True))) > MAX_CELLS:
        raise CltuneError(
            f"it has {len(conditions):,} arms × conditions, more than the limit of {MAX_CELLS:,}."
        )
    return pd.Series(names, arms.index, object), conditions


def _scores(
    table: pd.DataFrame, roles: dict[str, str], numbers: Numbers, arms: pd.Series, unit: str | None
) -> dict[str, pd.Series]:
    scores = {}
    for role in [role for role in NUMBERS if role in roles]:
        cells, kind = table[roles[role]], score_of(role.removeprefix("cost_")).kind
        marked = cells.map(lambda cell: isinstance(cell, str) and cell.endswith("%")).astype(bool)
        cells = cells.mask(marked, cells[marked].map(lambda cell: cell.rstrip("% \u00a0\u202f")))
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
            values = values.where(marked | (unit != "fraction"), (100 * values).round(10))
            lowest = 0 if kind == "accuracy" else -100
            if (row := _first((values > 100.0001) | (values < lowest))) is not None:
                raise fault(row, roles[role], f"{values[row]:g} percent is out of range.")
        best = values.mask(marked, 100).groupby(arms).transform("max")
        if kind == "accuracy" and not unit and (row := _first((best <= 1) & (values > 0))) is not None:
            raise fault(
                row,
                roles[role],
                f"no score of {arms[row]} is above 1. Use one scale, and give --unit fraction or --unit "
                "percent.",
            )
        scores[role] = values
    return dict.fromkeys(NUMBERS, pd.Series(index=table.index, dtype=float)) | scores


def _statuses(table: pd.DataFrame, roles: dict[str, str]) -> pd.Series:
    if "status" not in roles:
        return pd.Series("complete", table.index)
    cells = table[roles["status"]]
    statuses = cells.map(lambda cell: _STATUSES.get(str(cell).lower()) if cell else "complete")
    if (row := _first(statuses.isna())) is not None:
        raise fault(
            row,
            roles["status"],
            f"{cells[row]!r} is not complete, diverged or failed. To leave it out, use --ignore.",
        )
    return statuses


def _about(
    frame: pd.DataFrame, table: pd.DataFrame, roles: dict[str, str], rows: pd.DataFrame
) -> dict[str, Any]:
    about = json.loads(frame.attrs.get(ABOUT, "{}"))
    for row, text in table[roles[ABOUT]].dropna().items() if ABOUT in roles else ():
        try:
            about[rows.at[row, "arm"]] = json.loads(text)
        except (ValueError, TypeError, RecursionError):
            raise fault(row, ABOUT, "is damaged. Remove this column.") from None
    return {arm: about[arm] for arm in rows["arm"].unique() if arm in about}


def _refuse_unknown_metrics(rows: pd.DataFrame, keys: dict[str, str]) -> None:
    """Refuses a column that may be a measurement: as a setting, it would let the luckiest run win."""
    for _, own in rows[rows["status"] != "failed"].groupby("arm", sort=False):
        unique = [key for key in keys if own[key].nunique() > max(1, 0.8 * own[key].count())]
        others = ["seed", "order", "benchmark", "stage", *(key for key in keys if key not in unique)]
        if unique and len(own.drop_duplicates(["seed", "order"])) > 1 and not own.duplicated(others).any():
            raise fault(
                own.index[0],
                keys[unique[0]],
                "differs from run to run, so it could be a measurement or a hyperparameter. Leave it out "
                "with --ignore, or list all hyperparameters with --hyperparameters.",
            )


def _without_duplicates(rows: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, int]:
    """The rows less failed attempts at a run that was tried again, and the number of those."""
    naming = ["arm", "benchmark", "task_identity", "stage", "trial", "seed", "order", *keys]
    ranked = rows.iloc[(rows["status"] == "failed").argsort(kind="stable")]
    runs = pd.Series(list(ranked[naming].itertuples(index=False, name=None)), ranked.index).pipe(
        lambda s: pd.Series(pd.factorize(s)[0], s.index)
    )
    again = runs.duplicated()
    if (row := _first(again & (ranked["status"] != "failed"))) is not None:
        first, run = runs.index[runs == runs[row]][0], rows.loc[row]
        raise CltuneError(
            f"rows {first} and {row} are the same run: the arm {run['arm']!r} with seed {run['seed']}, "
            f"order {run['order']} and the same {listed(keys) if keys else 'setting'}. Remove one, or name "
            "the column that tells them apart with --column or --hyperparameters."
        )
    return rows.drop(again.index[again]), int(again.sum())


def _notes(
    rows: pd.DataFrame,
    conditions: dict[str, dict[str, Any]],
    roles: dict[str, str],
    searched: list[str],
    left_out: list[str],
    replaced: int,
) -> Iterator[str]:
    arms = {contender_of(name, conditions.get(name, {})) for name in rows["arm"].unique()}
    under = len(set(map(condition_text, conditions.values())))
    within = f" in {counted(under, 'condition')}" if under else ""
    yield f"Imported: {counted(len(rows), 'run')} of {counted(len(arms), 'arm')}{within}."
    yield f"Hyperparameters: {listed(searched) if searched else 'none'}."
    if renamed := [
        f"{name} as {role}"
        for role, name in roles.items()
        if key_of(name).lower() not in (role, f"param.{role}")
    ]:
        yield f"Read {listed(renamed)}."
    if left_out := [name or "one without a name" for name in left_out if name != "run"]:
        yield f"Columns not used: {listed(left_out)}."
    if absent := [role for role in ("arm", "seed", "order") if role not in roles]:
        yield f"With no column for it, all runs count as having the same {listed(absent)}."
    if failed := int((rows["status"] == "failed").sum()):
        yield f"Left out, as failed or without a score: {counted(failed, 'run')}."
    if replaced:
        yield f"Dropped, as the run was tried again: {counted(replaced, 'failed attempt')}."
