"""Reads [conditions], and lays each condition over the top level of the file."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from cltune.config.file import Key, StudyFile
from cltune.config.layers import SECTIONS, Layer, checked_name, home_of, inherited, pin, read_budgets
from cltune.errors import OptionError
from cltune.results.conditions import MAX_CELLS, Condition, is_budget, level_text

MAX_CONDITIONS = 200
_PREFIX = "conditions."
_FORMS = (
    'Give a key its values, as in "method.buffer" = [50, 200], or name the levels of a group, as in '
    '[conditions.dataset.small] with data.name = "digits" below it.'
)
# By axis, each level's value or name, and the keys that it sets.
Axes = dict[str, list[tuple[Any, Layer]]]


@dataclass(frozen=True)
class Entry:
    """One arm of the file under one condition. layers: the top level, a level of each axis, and the arm."""

    contender: str
    condition: Condition
    layers: tuple[Layer, ...]

    @property
    def own(self) -> Layer:
        return self.layers[-1]

    @property
    def above(self) -> Layer:
        """What the arm inherits. A level acts as the top level does, and so leaves default grids alone."""
        above, *levels = self.layers[:-1]
        for level in levels:
            values, space = inherited(above, level)
            above = Layer(
                values=values,
                space=space,
                clears=level.clears or above.clears,
                searches=above.searches or level.searches,
                pinned=above.pinned | level.pinned | (above.space.keys() - space.keys()),
            )
        return above

    def after(self, layer: Layer) -> tuple[Layer, ...] | None:
        """The layers that may override one. None if that one is not among its own."""
        return next((self.layers[at + 1 :] for at, own in enumerate(self.layers) if own is layer), None)


def read_entries(file: StudyFile, top: Layer, arms: Mapping[str, Layer]) -> list[Entry]:
    """Condition by condition, so that each data set is loaded once."""
    axes = _read_axes(file)
    count = math.prod(map(len, axes.values()))
    if count > MAX_CONDITIONS or count * len(arms) > MAX_CELLS:
        raise OptionError(
            "conditions",
            f"there are {min(count, 10**30):,}, for {len(arms)} arm(s). The limits are {MAX_CONDITIONS} "
            f"conditions, and {MAX_CELLS:,} for conditions × arms.",
        )
    _refuse_overlaps(axes, top, arms.values())
    return [
        Entry(
            name,
            {axis: value for axis, (value, _) in zip(axes, levels, strict=True)},
            (top, *(layer for _, layer in levels), arm),
        )
        for levels in product(*axes.values())
        for name, arm in arms.items()
    ]


def _read_axes(file: StudyFile) -> Axes:
    axes: Axes = {}
    groups: dict[tuple[str, str], Layer] = {}
    typed = {".".join(path) for path in file.set_keys}
    for (first, *path), value in file.values.items():
        if first != "conditions" or (not path and value == {}):
            continue
        if len(path) == 2 and path[0] in SECTIONS and value != {}:
            key = ".".join(path).lower()
            if key in axes:
                raise OptionError(_PREFIX + key, "is given twice.")
            if key not in typed or _PREFIX + key in typed:  # a value from --set must hold
                axes[key] = [(level, Layer(_PREFIX, {key: level})) for level in _levels(key, value)]
            continue
        _refuse_malformed(tuple(path), value)
        axis, level, *key_path = path
        if (axis, level) not in groups:
            groups[axis, level] = Layer(f"{_PREFIX}{axis}.{level}.")
            name = checked_name(level, f"{_PREFIX}{checked_name(axis, 'conditions')}.{level}")
            axes.setdefault(axis, []).append((name, groups[axis, level]))
        if key_path:
            groups[axis, level].add(tuple(key_path), value)
    pin(file.set_keys, groups.values())
    # Data sets come first, so that they head a table's columns.
    return dict(sorted(axes.items(), key=lambda item: "." in item[0] and not item[0].startswith("data.")))


def _levels(key: str, given: Any) -> list[Any]:
    if not isinstance(given, list) or not given:
        raise OptionError(_PREFIX + key, f"must be a list with a value for each condition, not {given!r}.")
    seen: set[str] = set()
    for text in map(level_text, given):
        if text in seen:
            raise OptionError(_PREFIX + key, f"lists {text} twice.")
        seen.add(text)
    return given


def _refuse_malformed(path: Key, value: Any) -> None:
    key = ".".join(("conditions", *path))
    if len(path) < 2 or (len(path) == 2 and value != {}):
        home = path and home_of(path[-1])
        raise OptionError(key, f'Did you mean "{home}"?' if home else f"is no key of a study. {_FORMS}")
    if path[0] in SECTIONS and path[2:] in (("low",), ("high",), ("log",), ("points",)):
        raise OptionError(key.rpartition(".")[0], "must be a list with a value for each condition.")


def _refuse_overlaps(axes: Axes, top: Layer, arms: Iterable[Layer]) -> None:
    """A column headed "buffer 50" must hold no run with another buffer."""
    keys = {axis: {key for _, layer in levels for key in layer.values} for axis, levels in axes.items()}
    for first, second in combinations(axes, 2):
        if shared := keys[first] & keys[second]:
            raise OptionError(_PREFIX + second, f"sets {min(shared)}, and so does {_PREFIX}{first}.")
    declared = read_budgets(top.values)
    binding = {key: axis for axis in axes for key in keys[axis] if key == axis or is_budget(key, declared)}
    levels = [layer for own in axes.values() for _, layer in own]
    for layer in (top, *levels, *arms):
        if key := min(binding.keys() & layer.space.keys(), default=""):
            raise OptionError(
                f"{layer.prefix}search.space.{key}", f"cannot be tuned, as {_PREFIX}{binding[key]} sets it."
            )
    for arm in arms:
        if key := min(binding.keys() & arm.values.keys(), default=""):
            raise OptionError(
                arm.prefix + key, f"must be the same for all arms, as {_PREFIX}{binding[key]} sets it."
            )
