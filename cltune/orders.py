"""Which order of the classes a study's `order` stands for."""

import math
from collections.abc import Sequence
from contextlib import suppress
from json import loads
from typing import Any

from numpy.random import RandomState

from cltune.errors import OptionError, suggest
from cltune.support.randomness import shuffled


def class_order(order: str | int | Sequence[int | str], classes: int | Sequence[Any]) -> list[Any]:
    """The classes in the order in which cltune's own trainer would meet them.

    order: as a trainer is given it, or as the text of `{order}`. classes: their number, or a list of them.
    """
    known = list(range(classes)) if isinstance(classes, int) else list(classes)
    with suppress(ValueError):
        order = loads(order) if isinstance(order, str) else order
    if order == "natural":
        return known
    if order == "standard":  # iCaRL's, and PyCIL's. NumPy never changes this generator.
        return [known[place] for place in RandomState(1993).permutation(len(known))]
    if isinstance(order, str):
        raise OptionError(
            "orders", f'each is a shuffle seed, "natural", "standard" or a list of classes, not {order!r}.'
        )
    if isinstance(order, Sequence):
        return [
            known[place] for place in _listed([str(name) for name in known], [str(item) for item in order])
        ]
    return [known[place] for place in shuffled(len(known), order, "order")]


def _listed(classes: list[str], names: list[str]) -> list[int]:
    for known in (classes, [str(number) for number in range(len(classes))]):
        if sorted(names) == sorted(known):
            return [known.index(name) for name in names]
    cause = f"a list must name each of the {len(classes)} classes once, by name or by number from 0."
    if unknown := [name for name in names if name not in classes and not name.isdigit()]:
        cause = f"there is no class {unknown[0]!r}. {suggest(unknown[0], classes)}"
    raise OptionError("orders", cause)


def orders_in_existence(class_order: list[list[str]]) -> float:
    """The ways to deal these classes into such tasks. Tasks that share classes permute pixels instead."""
    classes = [name for task in class_order for name in task]
    if len(set(classes)) < len(classes):
        return math.inf
    return math.factorial(len(classes)) // math.prod(math.factorial(len(task)) for task in class_order)
