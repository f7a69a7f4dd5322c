"""Keeps seeds, folds, tasks, steps and measurements from being tuned, so that no run wins by luck."""

import re
import shlex

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing.cells import Numbers, fault
from cltune.importing.columns import words_of

_COUNTER = r"( (id|idx|index|no|nr|num|number|value))?"
_ORDER = re.compile(
    rf"(.* )?(class|task|domain) (order(ing)?|perm(utation)?|seed)( seed)?{_COUNTER}"
    rf"|(order(ing)?|perm(utation)?)( seed)?{_COUNTER}"
)
_SEED = re.compile(rf"(.* )?(\w*seed|k?fold|random state|replicate|repetition){_COUNTER}")
_PERHAPS_A_SEED = re.compile(rf"(.* )?seeds?( .*)?|(.* )?(rep|repeat|replica|restart|split|rng|cv){_COUNTER}")
_PROGRESS = re.compile(
    rf"(?!.* per )(.* )?(task|exp|experience|session|phase|stage|step|epoch|iter|iteration|round){_COUNTER}"
    r"|t|(tasks|classes) (seen|trained|learned|done)|(seen|trained|learned) (tasks|classes)"
)
_DATA_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test"}
_USUAL_SEEDS = {42, 1234, 1337, 1993}


def draw_roles(
    table: pd.DataFrame, roles: dict[str, str], free: list[str], numbers: Numbers
) -> dict[str, str]:
    """The roles `seed` and `order` for columns that have them under another name, such as random_seed."""
    found: dict[str, str] = {}
    for name in free:
        words, known = words_of(name), roles | found
        role = "order" if _ORDER.fullmatch(words) else "seed" if _SEED.fullmatch(words) else None
        if role and role not in known and _varies(table[name]):
            values = numbers.column(table[name].dropna())
            if role == "order" or all(map(_is_whole, values)):
                found[role] = name
    return found


def unambiguous_settings(
    table: pd.DataFrame, roles: dict[str, str], free: list[str], settings: list[str], numbers: Numbers
) -> list[str]:
    """The settings, less any that only repeat the seed. Stops at a column that only the user can place.

    free: the columns about which no flag says anything.
    """
    draws = [roles[role] for role in ("seed", "order") if role in roles]
    kept = list(settings)
    for name in (name for name in free if _varies(table[name])):
        words, cells = words_of(name), table[name].dropna()
        if name in settings and {str(cell).lower() for cell in cells.unique()} <= _DATA_SPLITS:
            raise CltuneError(
                f"the column {name!r} says on which data a score is. Give each run one row, with its test "
                "score under faa and its validation score under val_faa."
            )
        if any(pattern.fullmatch(words) for pattern in (_ORDER, _SEED, _PERHAPS_A_SEED)):
            if name not in settings:
                continue
            if not draws or table.groupby(draws, dropna=False)[name].nunique().max() > 1:
                raise _seed_or_setting(name, roles, table, kept)
            kept.remove(name)
        elif name not in settings and name.startswith("_"):
            continue  # Weights & Biases' _step counts calls to its log, which differ between whole runs
        elif _may_be_progress(words, cells, numbers) and (name in settings or "after" not in roles):
            raise _progress_or_setting(name, roles, table, kept)
        elif name in settings and "seed" not in roles and _counts_like_seeds(numbers.column(cells)):
            raise _seed_or_setting(name, roles, table, kept)
    return kept


def refuse_measurements(rows: pd.DataFrame, keys: dict[str, str]) -> None:
    """Refuses a setting that differs from run to run, where the runs are told apart without it."""
    for _, own in rows.groupby("arm", sort=False):
        unique = [key for key in keys if own[key].nunique() > max(1, 0.8 * own[key].count())]
        others = ["seed", "order", "benchmark", "stage", *(key for key in keys if key not in unique)]
        if unique and len(own.drop_duplicates(["seed", "order"])) > 1 and not own.duplicated(others).any():
            raise fault(
                own.index[0],
                keys[unique[0]],
                "differs from run to run, so it could be a measurement or a hyperparameter. Leave it out "
                "with --ignore, or list all hyperparameters with --hyperparameters.",
            )


def _varies(cells: pd.Series) -> bool:
    """Whether a column has several values, other than as a switch does."""
    values = {str(cell).lower() for cell in cells.dropna().unique()}
    return len(values) > 1 and values != {"true", "false"}


def _is_whole(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def _may_be_progress(words: str, cells: pd.Series, numbers: Numbers) -> bool:
    """Whether a column may count tasks or steps. One like loss_epoch has no whole numbers."""
    if not _PROGRESS.fullmatch(words):
        return False
    counts = all(isinstance(value, str) or _is_whole(value) for value in numbers.column(cells).unique())
    return counts or words in ("epoch", "train epoch")


def _counts_like_seeds(values: pd.Series) -> bool:
    if not all(map(_is_whole, levels := set(values))):
        return False
    consecutive = len(levels) > 2 and max(levels) - min(levels) == len(levels) - 1
    return consecutive or bool(levels & _USUAL_SEEDS)


def _seed_or_setting(name: str, roles: dict[str, str], table: pd.DataFrame, kept: list[str]) -> CltuneError:
    if role := next((role for role in ("seed", "order") if role not in roles), None):
        advice = f"give --column {shlex.quote(f'{role}={name}')}"
    else:
        advice = f"join it with {roles['order']!r} into one column"
    return CltuneError(
        f"the column {name!r} could be a seed or a fold, and tuning that would pick the luckiest run. If it "
        f"tells repeats apart, {advice}. {_as_a_setting(name, table, kept)}"
    )


def _progress_or_setting(
    name: str, roles: dict[str, str], table: pd.DataFrame, kept: list[str]
) -> CltuneError:
    meanings = {
        "after": "how far the run had come, so that one which ends earlier was cut off",
        "task": "the one task that a row's score is on",
        "benchmark": "the data set",
    }
    if re.search("step|epoch|iter|round", words_of(name)):
        meanings = {"after": meanings["after"]}
    advice = [
        f"If it says {meaning}, give --column {shlex.quote(f'{role}={name}')}."
        for role, meaning in meanings.items()
        if role not in roles
    ]
    advice.append(f"If every run is whole and it means nothing more, give --ignore {shlex.quote(name)}.")
    if name in kept:
        advice.append(_as_a_setting(name, table, kept))
    return CltuneError(f"the column {name!r} could count tasks or steps. {' '.join(advice)}")


def _as_a_setting(name: str, table: pd.DataFrame, settings: list[str]) -> str:
    """Advice that lists the other settings too, but none that would be asked about next."""
    doubtful = (_ORDER, _SEED, _PERHAPS_A_SEED, _PROGRESS)
    listed = [
        own
        for own in settings
        if own == name
        or (table[own].nunique(dropna=False) > 1 and not any(p.fullmatch(words_of(own)) for p in doubtful))
    ]
    return f"If it is a hyperparameter, list them all: --hyperparameters {shlex.quote(','.join(listed))}."
