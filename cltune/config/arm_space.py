"""Settles which keys an arm searches, and over what."""

from dataclasses import replace
from functools import partial

from cltune.config.arm import Arm
from cltune.config.defaults import RATE_GRIDS
from cltune.config.outline import Outline
from cltune.config.settings import Configuration, Reader, sets_its_own
from cltune.config.space import Axis, combinations
from cltune.config.trainer import takes_orders
from cltune.errors import OptionError, suggest
from cltune.methods.base import Method
from cltune.plugins.guard import guarded
from cltune.results.conditions import Condition
from cltune.spec import OutsideSpec, RunSpec


def make_arm(name: str, condition: Condition, outline: Outline, reader: Reader) -> Arm:
    """Settles the space: drops inherited keys that the arm has no use for, and adds default grids."""
    ends = {
        key: replace(axis, range=replace(axis.range, points=None)) if axis.range else axis
        for key, axis in outline.space.items()
    }
    tried = [
        reader.configure(outline.settings | values, ends) for values in combinations(ends, outline.search)
    ]
    unused = {key: why for key, why in tried[0].unused.items() if all(key in other.unused for other in tried)}
    space = {key: _typed(key, axis, tried) for key, axis in outline.space.items() if key not in unused}
    outside = not tried[0].spec.built_in
    if outside:
        outline = _for_outside(outline, tried[0].spec, unused)
        space = {key: axis for key, axis in space.items() if key not in unused}
    weighed = [] if outside else [c for c in tried if not c.spec.weighting.build().sets_lambdas]
    grids = _default_grids(weighed)
    for key in set(outline.default_axes) - grids.keys():
        if outside:
            unused[key] = "another trainer has no default grid. List the values."
        elif weighed:
            unused[key] = (
                f"the method {tried[0].spec.method.name} has no default grid for it. {suggest(key, grids)}"
            )
        else:
            unused[key] = sets_its_own(tried[0].spec.weighting)
    wanted = [key for key in outline.default_axes if key in grids]
    if outline.wants_grid and not space and not wanted:
        wanted = [key for key in grids if key not in outline.settings]
    space |= {key: grids[key] for key in wanted}
    if outline.wants_default and weighed:
        outline, space = _with_rate(outline, space, weighed[0].spec)
    search = outline.search
    if not space:  # a baseline beside arms that search
        idle = ["search.protocol"] if search.protocol != "whole" else []
        idle += ["search.prune"] if search.prune else []
        unused |= dict.fromkeys(idle, "search.space is empty, so there is nothing to choose.")
        sampler = "grid" if search.gridded else search.sampler
        search = replace(search, protocol="whole", prune=False, sampler=sampler)
        outline = replace(outline, search=search, tune_on={})
    margin = outline.margin if search.sampler == "race" else None
    settled = replace(outline, space=space, margin=margin, unused=unused | outline.unused)
    return Arm(**vars(settled), name=name, condition=condition, reader=reader)


def _with_rate(outline: Outline, grids: dict[str, Axis], spec: RunSpec) -> tuple[Outline, dict[str, Axis]]:
    """The default search: the rate beside λ, which also scales the step, and a race to pay for that."""
    if outline.may_race:
        outline = replace(outline, search=replace(outline.search, sampler="race"))
    if "train.lr" in outline.settings or not spec.method.build().updates_per_batch:
        return outline, grids
    if "train.first_optimizer" in outline.settings:  # which would take the rates meant for the other
        outline = replace(outline, settings={"train.first_lr": spec.during(0).train.lr} | outline.settings)
    return outline, grids | {"train.lr": Axis(RATE_GRIDS[spec.train.optimizer])}


def _for_outside(outline: Outline, spec: RunSpec, unused: dict[str, str]) -> Outline:
    """Refuses or drops what needs cltune's own trainer."""
    assert isinstance(spec, OutsideSpec)
    search, why = outline.search, "needs cltune's own trainer"
    if search.protocol != "whole" or search.prune:
        key = "search.prune" if search.prune else "search.protocol"
        raise OptionError(key, f"{why}, which can stop after a task. Switch it off for this arm.")
    if not takes_orders(spec) and outline.repeats.orders != ("natural",):
        raise OptionError(
            "orders", "trainer.command has no {order} or {classes:N}, so it cannot follow an order."
        )
    unused |= {key: f"would be ignored: it {why}." for key in ("fwt", "keep_models") if getattr(outline, key)}
    unused |= {
        key: "cannot be searched for another trainer." for key in outline.space if key.startswith("data.")
    }
    confirm = outline.confirm
    if confirm and not takes_orders(spec):
        confirm = replace(confirm, orders=outline.repeats.orders)
    return replace(outline, fwt=False, keep_models=False, confirm=confirm)


def _typed(key: str, axis: Axis, tried: list[Configuration]) -> Axis:
    """A range is of whole numbers if its key takes only those in any configuration."""
    if not axis.range:
        return axis
    values = [configuration.spec.values().get(key) for configuration in tried]
    if not axis.size and any(isinstance(value, list) for value in values):
        raise OptionError(f"search.space.{key}", "takes lists, so list them, or give the range `points`.")
    numbers = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return replace(axis, integer=axis.integer or any(type(number) is int for number in numbers))


def _default_grids(tried: list[Configuration]) -> dict[str, Axis]:
    """Where searched methods share a term, it gets the values of all their grids."""
    grids: dict[str, dict[float, None]] = {}
    for spec in {(c.spec.method, c.spec.split.tasks): c.spec for c in tried}.values():
        method = spec.method.build()
        defaults = {
            term: value for task in range(spec.split.tasks) for term, value in method.terms(task).items()
        }
        for term, _ in spec.lambdas[1:]:
            values = guarded("method.name", partial(_grid_of, method, term, defaults[term]))
            grids.setdefault(f"lambda.{term}", {}).update(values)
    return {key: Axis(tuple(values)) for key, values in grids.items()}


def _grid_of(method: Method, term: str, default: float) -> dict[float, None]:
    if not (values := dict.fromkeys(method.grid(term, default))):
        raise OptionError("method.name", f"its grid for the term {term!r} is empty.")
    return values
