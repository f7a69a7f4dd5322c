"""An arm as far as it can be checked without torch or data, its size included."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltune.config.layers import (
    SECTIONS,
    Layer,
    inherited,
    read_budgets,
    read_orders,
    read_seeds,
    under,
)
from cltune.config.space import Axis, Search, grid_size, read_axis
from cltune.errors import OptionError
from cltune.options import Positive
from cltune.results.draws import to_confirm
from cltune.spec import Order, RunSpec
from cltune.support.coercion import coerce, resolve

MAX_CONFIGURATIONS = 20_000
MAX_RUNS = 500_000


@dataclass(frozen=True)
class Repeats:
    seeds: tuple[int, ...]
    orders: tuple[Order, ...]

    def __len__(self) -> int:
        return len(self.seeds) * len(self.orders)

    @property
    def draws(self) -> list[tuple[int, Order]]:
        return [(seed, order) for order in self.orders for seed in self.seeds]

    def runs(self, spec: RunSpec) -> list[RunSpec]:
        return spec.repeated(self.draws)


@dataclass(frozen=True)
class Outline:
    """What the file says of an arm.

    tune_on: the [data] keys to tune with under "transfer". unused: [search] keys without effect.
    wants_grid: it has no searched key of its own choosing, so it takes its method's λ grid if none is left.
    wants_default: the file lists no space for it at all, so it also searches the rate.
    may_race: the file leaves the sampler open, and asks for nothing that a race cannot do.
    fixed_orders: the file names its orders itself, with no shuffle seed. margin: for a race.
    timeout: the seconds that one run may take.
    """

    settings: dict[str, Any]
    space: dict[str, Axis]
    default_axes: tuple[str, ...]
    wants_grid: bool
    wants_default: bool
    may_race: bool
    search: Search
    tune_on: dict[str, Any]
    repeats: Repeats
    confirm: Repeats | None
    fwt: bool
    keep_models: bool
    unused: dict[str, str]
    fixed_orders: bool
    margin: float | None
    timeout: float | None
    budgets: tuple[str, ...]


def read_outline(top: Layer, arm: Layer, margin: float = 1.0) -> Outline:
    values, space = inherited(top, arm)
    defaults = tuple(
        key for key in space if key.startswith("lambda.") and str(space[key]).lower() == "default"
    )
    given = {key: value for key, value in under(values, "search.").items() if not key.startswith("tune_on.")}
    if _has_blurry_tasks(values, space):  # they differ in size, and a mean over tasks favours the small ones
        given.setdefault("objective", "pooled")
    ignored = Search(**resolve(Search, given, "search", Path())).ignored()
    search = Search(**resolve(Search, {k: v for k, v in given.items() if k not in ignored}, "search", Path()))
    unused = {
        f"search.{key}": f"would be ignored: {reason}" for key, reason in ignored.items() if key in given
    }
    if "data.root" in top.values and "data.root" not in values:
        unused["data.root"] = "would be ignored: every arm has another kind of data. Set it in the arm."
    tune_on = under(values, "search.tune_on.")
    if search.protocol != "transfer":
        reason = 'would be ignored: it needs search.protocol = "transfer".'
        unused, tune_on = unused | {f"search.tune_on.{key}": reason for key in tune_on}, {}
    elif not tune_on:
        raise OptionError(
            "search.tune_on", 'give the [data] keys of the benchmark to tune on, such as name = "digits".'
        )
    repeats = Repeats(
        read_seeds(values.get("seeds", [0]), "seeds"),
        read_orders(values.get("orders", ["natural"]), "orders"),
    )
    cleared = arm.clears or top.clears or any(key.startswith("lambda.") for key in arm.values)
    no_space = (top.searches or arm.searches) and not (space or top.space or top.pinned or arm.pinned)
    outline = Outline(
        settings={key: value for key, value in values.items() if key.partition(".")[0] in SECTIONS},
        space={key: read_axis(key, axis) for key, axis in space.items() if key not in defaults},
        default_axes=defaults,
        wants_grid=not cleared and (bool(space) or no_space),
        wants_default=not cleared and no_space,
        may_race="sampler" not in given and search.can_race and search.protocol != "per-task",
        search=search,
        tune_on={f"data.{key}": value for key, value in tune_on.items()},
        repeats=repeats,
        confirm=_confirmation(values, repeats),
        fwt=coerce(values.get("fwt", False), bool, "fwt"),
        keep_models=coerce(values.get("keep_models", False), bool, "keep_models"),
        unused=unused,
        fixed_orders="orders" in values and not any(isinstance(order, int) for order in repeats.orders),
        margin=margin,
        timeout=coerce(values.get("timeout", "none"), Positive | None, "timeout"),
        budgets=read_budgets(values),
    )
    for key, axis in outline.space.items():
        if search.gridded and axis.size is None:
            raise OptionError(f"search.space.{key}", "a grid needs a list, or `points` in the range.")
        if (axis.size or 0) > MAX_CONFIGURATIONS:
            raise OptionError(
                f"search.space.{key}", f"has more values than the limit of {MAX_CONFIGURATIONS:,}."
            )
    return outline


def _has_blurry_tasks(values: dict[str, Any], space: dict[str, Any]) -> bool:
    outside = "trainer.name" in values or "trainer.command" in values  # which need not report that score
    blurry = "data.blurry" in space or str(values.get("data.blurry")).lower() not in ("none", "off", "false")
    return blurry and not outside


def check_size(arms: Iterable[Outline]) -> None:
    """Stops at the first arm that passes a limit."""
    configurations = runs = 0
    for outline in arms:
        search, space = outline.search, outline.space
        tried = grid_size(space) if search.gridded else search.trials or 1
        # Each value listed for a sampler is checked, whether or not it is drawn.
        configurations += max(tried, sum((axis.size or 1) - 1 for axis in space.values()))
        runs += tried * len(outline.repeats) + len(outline.confirm or ())
        if configurations > MAX_CONFIGURATIONS:
            raise OptionError(
                "search.space" if search.gridded or tried <= MAX_CONFIGURATIONS else "search.trials",
                f"the study has at least {min(configurations, 10**30):,} configurations, more than the limit "
                f"of {MAX_CONFIGURATIONS:,}. Search fewer values, or sample ranges with fewer search.trials.",
            )
        if runs > MAX_RUNS:
            raise OptionError(
                "seeds", f"the study has at least {runs:,} runs, more than the limit of {MAX_RUNS:,}."
            )


def _confirmation(values: dict[str, Any], searched: Repeats) -> Repeats | None:
    given = under(values, "confirm.")
    if not coerce(values.get("confirm", bool(given)), bool, "confirm"):
        return None
    if unknown := given.keys() - {"seeds", "orders"}:
        raise OptionError(f"confirm.{min(unknown)}", "unknown key. Choose from: orders, seeds.")
    fresh = {}
    for name, read, used in (("seeds", read_seeds, searched.seeds), ("orders", read_orders, searched.orders)):
        fresh[name] = read(given.get(name, to_confirm(used)), f"confirm.{name}")
        if reused := set(used) & set(fresh[name]):
            raise OptionError(f"confirm.{name}", f"must be fresh, but the search uses {reused.pop()!r} too.")
    return Repeats(**fresh)  # type: ignore[arg-type]
