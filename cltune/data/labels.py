"""Turns labels of any kind into positions in a list of class names."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cltune.errors import DataError

MAX_CLASSES = 100_000
# What a missing value becomes when a column is saved as text.
_MISSING = ("nan", "<na>", "n/a", "#n/a", "null")
ONLY_CLASSES = (
    "cltune only classifies: it takes neither continuous targets nor several labels for an example."
)
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+(e[-+]?[0-9]+)?")
# More values than this are seldom ratings or codes.
_MOST_GRADES = 20


def natural_order(name: str) -> tuple[Any, ...]:
    """A sort key that puts "2" before "10", and "img2" before "img10"."""
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", name):
        return (0, float(name), name)
    parts = re.split(r"([0-9]+)", name.casefold())
    return (1, [int(part) if position % 2 else part for position, part in enumerate(parts)], name)


def label_names(labels: Any, where: str) -> list[str]:
    """One class name per example, from numbers, text, a column or one-hot rows."""
    array = np.asarray(labels)
    if array.ndim == 2 and 1 in array.shape:
        array = array.reshape(-1)
    elif array.ndim == 2 and _is_one_hot(array):
        array = array.argmax(1)
    if array.ndim != 1:
        raise DataError(
            f"{where} must hold one label or one one-hot row per example, but has shape {array.shape}. "
            f"{ONLY_CLASSES}"
        )
    names = [name_of(label) for label in array.tolist()]
    if "" in names:
        raise DataError(
            f"{where} has an empty or NaN label at index {names.index('')}. Label or drop that example."
        )
    return names


def target_warnings(labels: Sequence[str], where: str) -> list[str]:
    """Doubts about labels that look like quantities. Those that plainly are no classes are refused."""
    counts = Counter(labels)
    if all(name.startswith("[") and name.endswith("]") for name in counts):
        lists = {name: re.findall(r"[^][,\s]+", name) for name in counts}
        several = [name for name, items in lists.items() if len(items) != 1]
        if several and not all(_is_one_hot_text(items) for items in lists.values()):
            raise DataError(f"{where} holds lists of labels, such as {several[0]}. {ONLY_CLASSES}")
    if not all(map(_NUMBER.fullmatch, counts)):
        return []
    values = sorted(float(name.replace(",", ".")) for name in counts)
    fractional, many = not all(value.is_integer() for value in values), len(values) > _MOST_GRADES
    found = f"{where} has {len(values):,} different values from {values[0]:g} to {values[-1]:g}"
    if fractional and (many or 2 * len(values) > len(labels)):
        raise DataError(f"{found}, as a continuous target has. {ONLY_CLASSES} Number the classes 0, 1, 2, …")
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if fractional or (many and not numbered):
        return [f"{found}. cltune only classifies, so each is a class, and their order counts for nothing."]
    return []


def class_list(train: Iterable[str], test: Iterable[str], where: str) -> tuple[str, ...]:
    """The training classes in natural order, having checked that the test data has no others."""
    if len(names := set(train)) > MAX_CLASSES:
        raise DataError(f"{where} has {len(names):,} classes, more than the limit of {MAX_CLASSES:,}.")
    classes = tuple(sorted(names, key=natural_order))
    if len(classes) < 2:
        raise DataError(f"{where} needs at least two classes, but has {quoted(classes) or 'none'}.")
    if unknown := sorted(set(test) - set(classes), key=natural_order):
        raise DataError(
            f"{where} has test classes with no training examples: {quoted(unknown)}. "
            f"The training classes are {quoted(classes)}."
        )
    return classes


def positions(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    position = {name: index for index, name in enumerate(classes)}
    return np.array([position[name] for name in names], dtype=np.int64)


def quoted(names: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def _is_one_hot(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and bool(np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all())


def _is_one_hot_text(items: list[str]) -> bool:
    values = sorted(re.sub(r"\.0*$", "", item) for item in items)
    return values[-1:] == ["1"] and set(values[:-1]) == {"0"}


def name_of(label: object) -> str:
    """A label as text, which is empty if the label is missing."""
    if label is None or (isinstance(label, float) and not math.isfinite(label)):
        return ""
    if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    text = (label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)).strip()
    return "" if text.lower() in _MISSING else text
