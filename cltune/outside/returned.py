"""Checks what another trainer returned, before any of it can become a score."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from cltune.errors import CltuneError
from cltune.metrics import faa
from cltune.results.scores import COLUMNS, FOOTPRINT, score_of

EXPECTED = 'Return {"val": matrix, "test": matrix} or {"val_faa": number, "faa": number}, in percent.'
_ROUNDING = 0.051
Matrix = list[list[float]]


def checked_results(returned: Any, tasks: int | None) -> dict[str, Any]:
    """The fields of a `RunRecord`. tasks: as many as [data] declares."""
    if not isinstance(returned, Mapping):
        raise CltuneError(f"The trainer returned {type(returned).__name__}, not a dict. {EXPECTED}")
    given = {str(key).lower(): _plain(value) for key, value in returned.items() if value is not None}
    given = {"val" if key == "validation" else key: value for key, value in given.items()}
    if not given.keys() & {"test", "faa"}:
        raise CltuneError(f"The trainer returned no test score, only the keys {list(given)}. {EXPECTED}")
    validation, test = (_matrix(given[name], name) if name in given else [] for name in ("val", "test"))
    for name, matrix in (("val", validation), ("test", test)):
        if matrix and len(matrix) != (wanted := tasks or len(test or validation)):
            raise CltuneError(f"The matrix {name!r} has {len(matrix)} rows, but there are {wanted} tasks.")
    # Trainers have long been free to return anything under these names, such as their settings.
    given = {key: value for key, value in given.items() if key not in FOOTPRINT or isinstance(value, Real)}
    reported = {name: _score(given[name], name) for name in COLUMNS if name in given}
    for name, matrix in (("val_faa", validation), ("faa", test)):
        if matrix and abs(reported.get(name, faa(matrix)) - faa(matrix)) > _ROUNDING:
            raise CltuneError(
                f"The trainer returned {name} = {reported[name]:g}, but its matrix gives {faa(matrix):g}. "
                "Return only the one that you mean."
            )
        largest = max(map(max, matrix)) if matrix else reported.get(name, 0)
        if 0 < largest <= 1 and given.get("unit") != "percent":
            raise CltuneError(
                f"No accuracy behind {name} is above {largest:g}, so they look like fractions. Multiply "
                "them by "
                '100. If they really are percent, add "unit": "percent" to the result.'
            )
    return {"validation": validation, "test": test, "reported": reported}


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _matrix(rows: Any, name: str) -> Matrix:
    """A matrix's lower triangle. What stands above the diagonal is never read."""
    layout = "Row t must hold the accuracy on tasks 1 to t, or on all tasks, after task t."
    if not isinstance(rows, list) or not rows or not all(isinstance(row, list) for row in rows):
        raise CltuneError(f"{name!r} must be a matrix, as a list of rows. {layout}")
    for task, row in enumerate(rows, 1):
        if len(row) not in (task, len(rows)):
            raise CltuneError(
                f"The matrix {name!r} has {len(rows)} rows, and {len(row)} entries in row {task}. {layout}"
            )
    return [
        [
            _number(value, f"{name!r} in row {task}, column {at}", 0, 100)
            for at, value in enumerate(row[:task], 1)
        ]
        for task, row in enumerate(rows, 1)
    ]


def _score(value: Any, name: str) -> float:
    limits = {"accuracy": (0, 100), "change": (-100, 100), "cost": (0, 1e30)}
    return _number(value, repr(name), *limits[score_of(name).kind])


def _number(value: Any, where: str, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise CltuneError(f"The trainer's {where} is {repr(value)[:60]}, which is not a number.")
    if math.isnan(value):
        raise CltuneError(
            f"The trainer's {where} is NaN. If the run diverged, return the accuracy of guessing."
        )
    if not low - 1e-4 <= float(value) <= high + 1e-4:
        raise CltuneError(f"The trainer's {where} is {value:g}, which is not from {low:g} to {high:g}.")
    return float(value)
