"""Sorts a study file's keys into what each arm sets and what it inherits. Needs neither torch nor data."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Any

from cltune.config.file import Key, StudyFile
from cltune.config.space import Search
from cltune.errors import OptionError, suggest
from cltune.options import Index, options_of
from cltune.results.plans import RobustnessPlan, VerdictPlan
from cltune.spec import Order, Split, Train
from cltune.support.coercion import coerce, resolve

SECTIONS = ("data", "model", "train", "method", "weighting", "lambda", "trainer")
# The tables that ask for fresh draws after tuning.
_PLANS = {"verdict": VerdictPlan, "robustness": RobustnessPlan}
_TABLES = (*SECTIONS, "search", "confirm", *_PLANS)
_READ_APART = ("labels", "conditions")
_SWITCHES = ("confirm", *_PLANS)
_MISPLACED = ("seeds", "orders", "fwt", "keep_models", "confirm")  # when they stand in a table
_SINGLE = (*_MISPLACED, *_PLANS, "timeout", "budgets")
# Each of these says who trains an arm.
_TRAINERS = ("method.name", "trainer.name", "trainer.command")
NAMED_ORDERS: dict[str, Order] = {"natural": "natural", "standard": "standard"}
MAX_ARMS = 200
MAX_LISTED = 10_000
# For these, data.root is the data itself. For the others it is a folder in which to look.
_ROOT_IS_THE_DATA = ("npz", "tensors", "table", "folders")


@dataclass
class Layer:
    """The keys of the file's top level, of one level of a condition, or of one arm.

    values: by dotted key. space: by searched key, a list or a range's table.
    clears: the layer has an empty search.space, so it inherits and searches nothing else.
    pinned: keys that it would search, had `--set` not given them a value.
    """

    prefix: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    space: dict[str, Any] = field(default_factory=dict)
    clears: bool = False
    searches: bool = False
    pinned: set[str] = field(default_factory=set)

    def add(self, path: Key, value: Any) -> None:
        key = "timeout" if path == ("trainer", "timeout") else ".".join(path)
        self.searches |= path[0] == "search"
        if path[0] in _PLANS and self.prefix:
            raise OptionError(
                self.prefix + key, f"all arms get the same draws, so [{path[0]}] belongs to the whole study."
            )
        if path[0] == "conditions":
            raise OptionError(
                self.prefix + key, "all arms meet all conditions, so [conditions] belongs to the whole study."
            )
        if path[0] in _TABLES and path[0] != "confirm" and path[-1] in _MISPLACED:
            raise OptionError(
                self.prefix + key,
                f"{path[-1]} belongs at the top of the file, before any [table], or directly in an arm.",
            )
        if path[:2] == ("search", "space"):
            self._add_axis(path[2:], value)
        elif key in _SWITCHES and value == {}:
            self.values[key] = True
        elif value == {} and key in _TABLES:
            pass
        elif key in _SINGLE or (len(path) == 2 and path[0] in _TABLES) or _is_tuning_data(path):
            self.values[key] = value
        elif key in _TABLES:
            example = "lambda.replay" if key == "lambda" else f"{key}.{'lr' if key == 'train' else 'name'}"
            raise OptionError(self.prefix + key, f"is a table. Set one of its keys, such as {example}.")
        else:
            raise OptionError(self.prefix + key, f"unknown key. {self._hint(path)}")

    def _hint(self, path: Key) -> str:
        if home := home_of(path[0]):
            return f"Did you mean {home!r}?"
        if path[0] in SECTIONS:
            return f"{'.'.join(path[:2])} takes a value. Lists and ranges to search go under [search.space]."
        if path[0] in _TABLES:
            return suggest(
                path[1], options_of(_PLANS[path[0]]) if path[0] in _PLANS else ["space", "tune_on"]
            )
        if self.prefix and path[0][:1].isdigit():
            return 'Put quotes round an arm\'s name if it has a dot, as in [arms."lr-0.1"].'
        return suggest(
            path[0], {*(() if self.prefix else ("name", "arms", *_READ_APART)), *_TABLES, *_SINGLE}
        )

    def _add_axis(self, path: Key, value: Any) -> None:
        key = ".".join(path[:2])
        if not path and value == {}:
            self.clears = True
        elif len(path) not in (2, 3) or path[0] not in SECTIONS:
            hint = (
                f"Did you mean {home!r}?" if (home := home_of(key)) else suggest("".join(path[:1]), SECTIONS)
            )
            name = f"{self.prefix}search.space.{'.'.join(path)}".rstrip(".")
            raise OptionError(name, f"a searched key is SECTION.KEY. {hint}")
        elif len(path) == 2 and key not in self.space:
            self.space[key] = value
        elif len(path) == 3 and isinstance(span := self.space.setdefault(key, {}), dict):
            span[path[2]] = value
        else:
            raise OptionError(f"{self.prefix}search.space.{key}", "is given both as a list and as a range.")


def read_layers(file: StudyFile) -> tuple[str, Layer, dict[str, Layer]]:
    """The study's name, its top level, and its arms. A study without arms has one, "default"."""
    name, top, arms = file.path.stem, Layer(), dict[str, Layer]()
    for path, value in file.values.items():
        if path == ("name",):
            name = value
        elif path[0] in _READ_APART:
            pass
        elif path[0] != "arms":
            top.add(path, value)
        elif len(path) <= 2 and value != {}:
            raise OptionError(".".join(path), "each arm is a table, such as [arms.fixed].")
        elif len(path) > 1:
            arm = arms.setdefault(path[1], Layer(f"arms.{path[1]}."))
            if path[2:] == ("name",):
                raise OptionError(".".join(path), "an arm is named by its table, as in [arms.fixed].")
            if path[2:]:
                arm.add(path[2:], value)
    if len(arms) > MAX_ARMS:
        raise OptionError("arms", f"there are {len(arms)}, more than the limit of {MAX_ARMS}.")
    pin(file.set_keys, (top, *arms.values()))
    named = {checked_name(arm, f"arms.{arm}"): layer for arm, layer in arms.items()}
    return checked_name(name, "name"), top, named or {"default": Layer()}


def pin(set_keys: frozenset[Key], layers: Iterable[Layer]) -> None:
    """A value from --set must hold, even where the file searches that key."""
    given = {".".join(path) for path in set_keys}
    for layer in layers:
        for key in list(layer.space):
            reaches = layer.prefix + key in given or (key in given and key not in layer.values)
            if reaches and not sets_axis(given, f"{layer.prefix}search.space.{key}"):
                del layer.space[key]
                layer.pinned.add(key)


def sets_axis(keys: set[str], axis: str) -> bool:
    return not keys.isdisjoint((axis, f"{axis}.low", f"{axis}.high"))


def inherited(top: Layer, arm: Layer) -> tuple[dict[str, Any], dict[str, Any]]:
    """An arm's values and space. A value that it sets itself is no longer searched."""
    fixed = arm.values.keys() | arm.pinned
    space = {} if arm.clears else {key: axis for key, axis in top.space.items() if key not in fixed}
    confirms = {"confirm": True} if under(arm.values, "confirm.") else {}
    replaced = _TRAINERS[1:] if not arm.values.keys().isdisjoint(_TRAINERS) else ()
    base = {key: value for key, value in top.values.items() if key not in replaced}
    return overlaid(base, confirms | arm.values), space | arm.space


def overlaid(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """`own` over `base`, but for a data.root that belongs to another source."""
    names = {str(values["data.name"]).strip().lower() for values in (base, own) if "data.name" in values}
    built_in = not any(":" in name for name in names)
    foreign = len(names) == 2 and built_in and not names.isdisjoint(_ROOT_IS_THE_DATA)
    return {key: value for key, value in base.items() if not (foreign and key == "data.root")} | dict(own)


def home_of(name: str) -> str | None:
    """The full key of an option that was written outside its table."""
    if name == "timeout":
        return name
    homes = (("train", Train), ("data", Split), ("search", Search), ("verdict", VerdictPlan))
    return next(
        (f"{table}.{name}" for table, keys in homes if name != "seed" and name in options_of(keys)), None
    )


def read_verdict(top: Layer, arms: Collection[str], typed: Collection[Key]) -> VerdictPlan | None:
    given = under(top.values, "verdict.")
    if not coerce(top.values.get("verdict", bool(given)), bool, "verdict"):
        return None
    # What --set says of the budget takes the place of the file's other kind of budget.
    for ours, theirs in permutations([{"draws"}, {"runs", "minutes"}]):
        if any(
            ("verdict", key) in typed and str(given[key]).lower() != "none" for key in ours & given.keys()
        ):
            given = {
                key: value for key, value in given.items() if key not in theirs or ("verdict", key) in typed
            }
    if type(given.get("against")) in (int, float):
        given["against"] = str(given["against"])
    plan = VerdictPlan(**resolve(VerdictPlan, given, "verdict", Path()))
    if plan.draws and (plan.runs or plan.minutes):
        raise OptionError(
            "verdict.draws",
            "fixes the number of draws, so it cannot go with verdict.runs or verdict.minutes.",
        )
    if plan.against is not None and plan.against not in arms:
        raise OptionError(
            "verdict.against", f"there is no arm {plan.against!r}. {suggest(plan.against, arms)}"
        )
    return plan


def read_robustness(top: Layer) -> RobustnessPlan | None:
    given = under(top.values, "robustness.")
    if not coerce(top.values.get("robustness", bool(given)), bool, "robustness"):
        return None
    return RobustnessPlan(**resolve(RobustnessPlan, given, "robustness", Path()))


def read_budgets(values: Mapping[str, Any]) -> tuple[str, ...]:
    keys = tuple(key.strip().lower() for key in coerce(values.get("budgets", ()), tuple[str, ...], "budgets"))
    if loose := [key for key in keys if key.partition(".")[0] not in SECTIONS]:
        raise OptionError("budgets", f'each is a whole key, such as "trainer.n_iters", not {loose[0]!r}.')
    return keys


def read_seeds(value: Any, key: str) -> tuple[int, ...]:
    return _distinct([coerce(seed, Index, key) for seed in _listed(value, key)], key)


def read_orders(value: Any, key: str) -> tuple[Order, ...]:
    listed = [value] if str(value).strip().lower() in NAMED_ORDERS else _listed(value, key)
    return _distinct([_order(order, key) for order in listed], key)


def under(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def _is_tuning_data(path: Key) -> bool:
    return len(path) == 3 and path[:2] == ("search", "tune_on")


def checked_name(value: Any, key: str) -> str:
    name = coerce(str(value) if type(value) is int else value, str, key)
    if len(name) > 200 or re.search("[\ud800-\udfff]", name):
        raise OptionError(key, "must be Unicode text of at most 200 characters.")
    return name


def _listed(value: Any, key: str) -> list[Any]:
    if not isinstance(value, list) or not value:
        raise OptionError(key, f"must be a list with one entry for each, such as [0, 1, 2], not {value!r}.")
    if len(value) > MAX_LISTED:
        raise OptionError(key, f"has {len(value):,} entries, more than the limit of {MAX_LISTED:,}.")
    return value


def _order(value: Any, key: str) -> Order:
    if isinstance(value, list) and value and all(type(item) in (int, str) for item in value):
        return tuple(value)
    if isinstance(value, str) and value.strip().lower() in NAMED_ORDERS:
        return NAMED_ORDERS[value.strip().lower()]
    try:
        return coerce(value, Index, key)
    except OptionError:
        raise OptionError(
            key, f'each is a shuffle seed, "natural", "standard" or a list of classes, not {value!r}.'
        ) from None


def _distinct(values: list[Any], key: str) -> tuple[Any, ...]:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise OptionError(key, f"lists {value!r} twice, which would count the same runs twice.")
    return tuple(values)
