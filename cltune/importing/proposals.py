"""Proposes roles for columns that have none. A proposal is only ever printed, for the user to confirm."""

import re
from dataclasses import replace

import pandas as pd
from scipy.special import fdtrc

from cltune.importing.columns import MARKS, Columns, Layout, key_of
from cltune.results.conditions import CONDITION, is_budget, level_text
from cltune.support.text import first_few

_LIKELY = {
    "order": r"(.* )?(class|task|domain) (order|perm).*|perm\w*",
    "seed": r"(.* )?(\w*seed|k?fold|rep|repeat|repetition|replicate|random state|trial index)( id| idx)?",
    "arm": r"model|algo(rithm)?|strategy|approach",
    "task": r"task( id| name)?",
    "after": r"(\w+ )?(step|epoch|iter|iteration|round|session|phase|stage)|(tasks|classes) (seen|trained)",
}
_COUNTER = r"(.* )?(trial|run|id|idx|index|number)|unnamed.*"
_MEANINGS = {"after": "after, how far the run had come", "task": "task, the one that the row's score is on"}
_MOST_LEVELS = 10  # of a key on a grid


def looks_like(role: str, name: str) -> bool:
    return bool(re.fullmatch(_LIKELY[role], _words(name)))


def proposed(table: pd.DataFrame, columns: Columns, layout: Layout) -> tuple[Layout, list[str]]:
    """The flags with a role for every column that varies, and a line on each such column.

    table: the rows that did not fail, with numbers as numbers.
    """
    asked = [name for name in columns.unplaced if table[name].nunique(dropna=False) > 1]
    shown = {
        name: ["empty" if pd.isna(v) else level_text(v)[:24] for v in table[name].unique().tolist()]
        for name in asked
    }
    numeric = [name for name in asked if not any(isinstance(cell, str) for cell in table[name])]
    table = table.dropna(subset=columns.roles["faa"])
    new = _by_name(table, columns.roles, asked, numeric)
    roles = columns.roles | new
    left = [name for name in asked if name not in new.values() and not looks_like("seed", name)]
    budgets = [name for name in left if is_budget(key_of(name))]
    known = [roles[role] for role in (*_LIKELY, "benchmark") if role in roles]
    known += columns.axes + columns.settings + budgets
    needed = _needed(table, roles, known, [name for name in left if name not in budgets], numeric)
    if "seed" not in roles and _kinds(table, known + needed) < len(table):
        new |= zip(["seed"], (name for name in numeric if re.fullmatch(_COUNTER, _words(name))), strict=False)
    arm = [roles["arm"]] if "arm" in roles else []
    axes = [name for name in budgets if _kinds(table, [*arm, name]) > _kinds(table, arm)]
    # Words could name a scenario or a split, and the best of those is only the easiest.
    axes += [name for name in needed if name not in numeric and not name.startswith(MARKS)]
    settings = [name for name in budgets + needed if name not in axes]
    said = dict.fromkeys(asked, "ignore") | {name: _MEANINGS.get(role, role) for role, name in new.items()}
    said |= dict.fromkeys(settings, "hyperparameter") | dict.fromkeys(axes, "condition, which is never tuned")
    condition = ",".join(filter(None, [layout.columns.get(CONDITION), *map(_spelled, axes)]))
    proposal = replace(
        layout,
        columns={**layout.columns, **new} | ({CONDITION: condition} if condition else {}),
        hyperparameters=[*layout.hyperparameters, *map(_spelled, settings)],
        ignore=[*layout.ignore, *(_spelled(name) for name in asked if said[name] == "ignore")],
    )
    return proposal, [f"{name} ({first_few(shown[name], 3)}): {said[name]}" for name in asked]


def _by_name(
    table: pd.DataFrame, given: dict[str, str], asked: list[str], numeric: list[str]
) -> dict[str, str]:
    twin = _words(given["faa"]).replace("test", "").split()
    likely = [("val_faa", name) for name in numeric if re.sub(r"\bval\w*", "", _words(name)).split() == twin]
    likely += [(role, name) for role in _LIKELY for name in asked if looks_like(role, name)]
    roles: dict[str, str] = {}
    for role, name in likely:
        known = given | roles
        if role == "seed" and role in known and not _follows(table, name, known[role]):
            role = "order"  # such as a fold, crossed with the seeds
        if role == "task" and name in numeric and "after" not in known:
            # A curve falls as tasks are added, while the last of a run's tasks is known best.
            role = "after" if table[name].astype(float).cov(table[given["faa"]], 2) < 0 else role
        fits = role != "after" or (name in numeric and not name.startswith(MARKS))
        if fits and role not in known and name not in known.values():
            roles[role] = name
    return roles


def _needed(
    table: pd.DataFrame, roles: dict[str, str], known: list[str], names: list[str], numeric: list[str]
) -> list[str]:
    """The columns without which runs could not be told apart, and what a tool marks as sampled."""
    names = [name for name in names if name.startswith(MARKS) or not re.fullmatch(_COUNTER, _words(name))]
    names.sort(key=lambda name: (not name.startswith(MARKS), table[name].nunique()))
    # A measurement tells runs apart too, but has more values than a grid would.
    coarse = kept = [name for name in names if table[name].nunique() <= min(_MOST_LEVELS, len(table) / 2)]
    for name in reversed(coarse):
        others = [other for other in kept if other != name]
        kept = others if _kinds(table, known + others) == _kinds(table, known + kept) else kept
    own_seeds = "seed" in roles and table[roles["seed"]].is_unique  # which tell all runs apart
    for name in (name for name in names if name in numeric and name not in kept):
        sampled = name not in coarse and (
            name.startswith(MARKS) or 2 * _kinds(table, known + kept) < len(table) + (not kept)
        )
        wanted = sampled or (own_seeds and _moves(table[roles["faa"]], table[name]))
        if wanted and not any(_follows(table, name, other) for other in known + kept):
            kept = [*kept, name]
    return kept


def _follows(table: pd.DataFrame, name: str, other: str) -> bool:
    """Whether the other column fixes this one. If hardly a value repeats, only equal ranks show that."""
    if _kinds(table, [other, name]) > (levels := _kinds(table, [other])):
        return False
    if 2 * levels <= len(table) and (levels <= _MOST_LEVELS or looks_like("seed", other)):
        return True
    own, theirs = (pd.to_numeric(table[column], errors="coerce") for column in (name, other))
    return any(own.rank().equals(theirs.rank(ascending=way)) for way in (True, False))


def _moves(scores: pd.Series, values: pd.Series) -> bool:
    """Whether runs with the same value score more alike than others, by an F test at 1%."""
    means = scores.groupby(values, dropna=False).transform("mean")
    between, within = (levels := values.nunique(dropna=False)) - 1, len(scores) - levels
    noise = (scores - means).var() * between
    return within > 0 and (not noise or fdtrc(between, within, means.var() * within / noise) < 0.01)


def _kinds(table: pd.DataFrame, names: list[str]) -> int:
    return len(table.drop_duplicates(names)) if names else 1


def _words(name: str) -> str:
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key_of(name).removeprefix("param."))
    return " ".join(re.findall(r"[^\W_]+", apart.lower()))


def _spelled(name: str) -> str:
    """As it can stand in a list behind a flag."""
    return name.replace(",", " ").lstrip("-")
