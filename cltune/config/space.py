"""The keys of [search], and the values that each searched key may take."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from cltune.errors import OptionError, suggest
from cltune.options import Bounds, Count, Positive
from cltune.results.scores import COSTS, VALIDATED
from cltune.results.study import GRIDDED, INDEPENDENT
from cltune.support.coercion import resolve

_CORNERS_CHECKED = 256

Objective: Any = Literal[*VALIDATED, *COSTS]
Sampler = Literal["grid", "race", "random", "qmc", "tpe", "gp", "cmaes", "nsga2"]
Pruner = Literal["hyperband"]
Seed = Annotated[int, Bounds(ge=0, lt=2**32)]


@dataclass(frozen=True)
class Search:
    sampler: Sampler | str = "grid"
    objective: tuple[Objective, ...] = ("faa",)
    trials: Count | None = None
    minutes: Positive | None = None
    batch: Count = 1
    seed: Seed = 0
    prune: bool | Pruner | str = False
    protocol: Literal["whole", "first-k", "transfer", "per-task"] = "whole"
    k: Count = 2

    def __post_init__(self) -> None:
        known = {"sampler": get_args(Sampler), "prune": ("true", "false", *get_args(Pruner))}
        for key, names in known.items():
            if isinstance(given := getattr(self, key), str) and given not in names and ":" not in given:
                advice = f'{suggest(given, names)} Name your own as "FILE.py:NAME".'
                raise OptionError(f"search.{key}", f"cannot be {given!r}. {advice}")
        if self.sampler == "cmaes" and not find_spec("cmaes"):
            raise OptionError(
                "search.sampler", '"cmaes" needs an extra: pip install ".[cmaes]" in cltune\'s folder.'
            )
        if self.sampler == "cmaes" and self.objective[1:]:
            raise OptionError("search.sampler", '"cmaes" needs a single objective. "nsga2" takes several.')
        if not self.objective or len(set(self.objective)) < len(self.objective):
            raise OptionError("search.objective", "needs one or more different scores.")
        if self.prune and len(self.objective) > 1:
            raise OptionError("search.prune", "pruning needs a single objective.")
        if self.sampler == "race" and not self.can_race:
            raise OptionError("search.sampler", '"race" needs one objective that is no cost, and no pruning.')
        if self.protocol == "per-task" and (self.sampler != "grid" or self.prune):
            raise OptionError("search.protocol", '"per-task" needs the grid sampler and no pruning.')

    def ignored(self) -> dict[str, str]:
        ignored = {} if self.protocol == "first-k" else {"k": 'it belongs to search.protocol = "first-k".'}
        if self.gridded:
            reason = "a grid tries every combination. Choose another search.sampler."
            ignored |= dict.fromkeys(("trials", "minutes", "seed"), reason)
        if not self.sequential:
            ignored["batch"] = "this search tries everything at once."
        return ignored

    @property
    def can_race(self) -> bool:
        return not (self.prune or self.objective[1:] or self.objective[0] in COSTS)

    @property
    def gridded(self) -> bool:
        return self.sampler in GRIDDED

    @property
    def sequential(self) -> bool:
        timed = not self.gridded and self.minutes is not None
        return self.sampler not in INDEPENDENT or bool(self.prune) or timed

    @property
    def plugins(self) -> dict[str, str]:
        """By key, the sampler and the pruner that are the user's own."""
        given = {"search.sampler": self.sampler, "search.prune": self.prune}
        return {key: name for key, name in given.items() if isinstance(name, str) and ":" in name}


@dataclass(frozen=True)
class Range:
    """`points` makes it a list of evenly spaced values, as a grid needs."""

    low: float
    high: float
    log: bool = False
    points: Annotated[int, Bounds(ge=2)] | None = None
    integer: bool = field(default=False, repr=False)  # stored revisions depend on the repr


@dataclass(frozen=True)
class Axis:
    """Either `values`, or a range to draw from or to space points on."""

    values: tuple[Any, ...] = ()
    range: Range | None = None
    integer: bool = False

    @property
    def size(self) -> int | None:
        return self.range.points if self.range else len(self.values)

    def choices(self) -> tuple[Any, ...]:
        """Every value; for a range without points, its ends."""
        if not (span := self.range):
            return self.values
        count = span.points or 2
        shares = [step / (count - 1) for step in range(count)]
        spaced = [
            span.low * (span.high / span.low) ** s if span.log else span.low + (span.high - span.low) * s
            for s in shares
        ]
        # Rounding lets 1/16 to 16 in five points share its runs with the same values written out.
        return tuple(round(value) if self.integer else float(f"{value:.12g}") for value in spaced)

    def inner_values(self) -> tuple[float, ...]:
        """Some of what a sampler may draw, for keys such as a depth that do not take every number."""
        if not (span := self.range) or span.points:
            return ()
        middle = (span.low + span.high) / 2
        return (int(span.low) + 1, int(middle)) if self.integer else (middle,)


def read_axis(key: str, given: Any) -> Axis:
    name = f"search.space.{key}"
    if not isinstance(given, Mapping):
        values = given if isinstance(given, list | tuple) else None
        if not values:
            raise OptionError(
                name, f"must be a list of values or a range {{low = …, high = …}}, not {given!r}."
            )
        commonest, count = Counter(json.dumps(value, default=str) for value in values).most_common(1)[0]
        if count > 1:
            raise OptionError(
                name, f"lists {commonest} twice. Decimals are written with a point, not a comma."
            )
        return Axis(tuple(values))
    span = Range(**resolve(Range, given, name, Path()))
    if span.low >= span.high or (span.log and span.low <= 0):
        raise OptionError(name, "needs low below high, and with log = true, low above 0.")
    return Axis(range=span, integer=span.integer)


def grid_size(space: Mapping[str, Axis]) -> int:
    return math.prod(axis.size or 1 for axis in space.values())


def combinations(space: Mapping[str, Axis], search: Search) -> Iterator[dict[str, Any]]:
    """All of a grid. For a sampler, each value of each key, and as many corners as are quick to check."""
    choices = {key: axis.choices() for key, axis in space.items()}
    product = (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))
    if search.gridded:
        yield from product
        return
    first = {key: values[0] for key, values in choices.items()}
    yield from (first | {key: value} for key, values in choices.items() for value in values)
    yield from itertools.islice(product, _CORNERS_CHECKED)
