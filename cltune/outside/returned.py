"""Checks what another trainer returned, before any of it can become a score."""

import math
from collections.abc import Mapping
from itertools import takewhile
from numbers import Real
from typing import Any

from cltune.errors import CltuneError
from cltune.metrics import faa
from cltune.outside.matrices import Matrix, at_chance, looks_transposed, rows_filled
from cltune.outside.statuses import MOST_CHANCE, status_of
from cltune.results.scores import COLUMNS, COSTS, FOOTPRINT, TASK_GIVEN, score_of

EXPECTED = 'Return {"val": matrix, "test": matrix} or {"val_faa": number, "faa": number}, in percent.'
_IF_DIVERGED = (
    'If a run diverges, return {"status": "diverged", "chance": the final accuracy of guessing, in percent}.'
)
_IN_PERCENT = 'Multiply by 100. If it really is percent, add "unit": "percent" to the result.'
_LAYOUT = "Row t must hold the accuracy on tasks 1 to t, or on all tasks, after task t."
_ROUNDING = 0.051


def checked_results(returned: Any, tasks: int | None) -> dict[str, Any]:
    """The fields of a `RunRecord`. tasks: as many as [data] declares."""
    if not isinstance(returned, Mapping):
        raise CltuneError(f"The trainer returned {type(returned).__name__}, not a dict. {EXPECTED}")
    given = {str(key).lower(): _plain(value) for key, value in returned.items() if value is not None}
    given = {"val" if key == "validation" else key: value for key, value in given.items()}
    if _status(given) == "diverged":
        return {"status": "diverged"} | _diverged(given, tasks)
    if not given.keys() & {"test", "faa"}:
        raise CltuneError(f"The trainer returned no test score, only the keys {list(given)}. {EXPECTED}")
    validation, test = (_matrix(given[name], name) if name in given else [] for name in ("val", "test"))
    for name, matrix in (("val", validation), ("test", test)):
        if matrix and len(matrix) != (wanted := tasks or len(test or validation)):
            cause = "is cut short: it has" if len(matrix) < wanted else "has"
            raise CltuneError(
                f"The matrix {name!r} {cause} {len(matrix)} rows, but there are {wanted} tasks."
            )
    # Trainers have long been free to return anything under these names, such as their settings.
    given = {key: value for key, value in given.items() if key not in FOOTPRINT or isinstance(value, Real)}
    reported = {name: _score(given[name], name) for name in COLUMNS if name in given}
    for name, matrix in (("val_faa", validation), ("faa", test)):
        if matrix and abs(reported.get(name, faa(matrix)) - faa(matrix)) > _ROUNDING:
            raise CltuneError(
                f"The trainer returned {name} = {reported[name]:g}, but its matrix gives {faa(matrix):g}. "
                "Return only the one that you mean."
            )
        _check_unit(name, max(map(max, matrix)) if matrix else reported.get(name, 0), given)
    for name in (f"val_{TASK_GIVEN}", TASK_GIVEN):
        _check_unit(name, reported.get(name, 0), given)
    return {"status": "complete", "validation": validation, "test": test, "reported": reported}


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _status(given: dict[str, Any]) -> str:
    """How the trainer says that the run ended: "complete" or "diverged"."""
    word = "diverged" if given.get("diverged") else given.get("status", "complete")
    if (status := status_of(word)) not in ("complete", "diverged"):
        raise CltuneError(
            f'The trainer returned the status {repr(word)[:60]}. Only "complete" and "diverged" have scores.'
        )
    return status


def _diverged(given: dict[str, Any], tasks: int | None) -> dict[str, Any]:
    """The results of a run that diverged, which end at chance whatever it measured last."""
    if "chance" not in given:
        raise CltuneError(f"The run diverged, but the accuracy of guessing is not known. {_IF_DIVERGED}")
    chance = _number(given["chance"], "'chance'", 0, MOST_CHANCE)
    if 0 < chance < 1 and given.get("unit") != "percent":
        raise CltuneError(f"'chance' is {chance:g}, which looks like a fraction. {_IN_PERCENT}")
    matrices = {}
    for name in ("val", "test"):
        rows = _triangle(list(takewhile(_is_measured, enumerate(_rows(given.get(name, []), name), 1))), name)
        _check_unit(name, max(map(max, rows), default=0), given)
        matrices[name] = at_chance(rows, tasks or len(rows) + 1, chance) if rows else []
    reported = {"faa": chance} | {name: _score(given[name], name) for name in COSTS if name in given}
    if "chance_task_given" in given:
        reported[TASK_GIVEN] = _number(given["chance_task_given"], "'chance_task_given'", chance, 100)
    return {"validation": matrices["val"], "test": matrices["test"], "reported": reported}


def _is_measured(numbered: tuple[int, list[Any]]) -> bool:
    """Whether a row was filled in before the run diverged."""
    task, row = numbered
    return any(row[:task]) and all(value is not None and value == value for value in row[:task])


def _check_unit(name: str, largest: float, given: dict[str, Any]) -> None:
    if 0 < largest <= 1 and given.get("unit") != "percent":
        raise CltuneError(
            f"No accuracy behind {name} is above {largest:g}, so they look like fractions. {_IN_PERCENT}"
        )


def _rows(rows: Any, name: str) -> list[list[Any]]:
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise CltuneError(f"{name!r} must be a matrix, as a list of rows. {_LAYOUT}")
    if looks_transposed(rows):
        raise CltuneError(
            f"The matrix {name!r} looks transposed: its accuracies stand above the diagonal. {_LAYOUT} If it "
            "does, end each row t at task t."
        )
    return rows


def _matrix(given: Any, name: str) -> Matrix:
    """A whole matrix's lower triangle. What stands above the diagonal never enters a score."""
    if not (rows := _rows(given, name)):
        raise CltuneError(f"The matrix {name!r} is empty. {_LAYOUT}")
    for task, row in enumerate(rows, 1):
        if len(row) not in (task, len(rows)):
            cause = "is cut short: it has" if len(row) > len(rows) else "has"
            raise CltuneError(
                f"The matrix {name!r} {cause} {len(rows)} rows, and {len(row)} entries in row {task}. "
                f"{_LAYOUT}"
            )
    matrix = _triangle(list(enumerate(rows, 1)), name)
    if (filled := rows_filled(matrix)) < len(matrix):
        raise CltuneError(
            f"The matrix {name!r} is cut short: from row {filled + 1} on it holds only zeros. {_IF_DIVERGED}"
        )
    return matrix


def _triangle(numbered: list[tuple[int, list[Any]]], name: str) -> Matrix:
    if short := [task for task, row in numbered if len(row) < task]:
        raise CltuneError(f"The matrix {name!r} has too few entries in row {short[0]}. {_LAYOUT}")
    return [
        [
            _number(value, f"{name!r} in row {task}, column {at}", 0, 100)
            for at, value in enumerate(row[:task], 1)
        ]
        for task, row in numbered
    ]


def _score(value: Any, name: str) -> float:
    limits = {"accuracy": (0, 100), "change": (-100, 100), "cost": (0, 1e30)}
    return _number(value, repr(name), *limits[score_of(name).kind])


def _number(value: Any, where: str, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise CltuneError(f"The trainer's {where} is {repr(value)[:60]}, which is not a number.")
    if math.isnan(value):
        raise CltuneError(f"The trainer's {where} is NaN. {_IF_DIVERGED}")
    if not low - 1e-4 <= float(value) <= high + 1e-4:
        raise CltuneError(f"The trainer's {where} is {value:g}, which is not from {low:g} to {high:g}.")
    return float(value)
