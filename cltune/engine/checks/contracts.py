"""Checks, before any training, that a plug-in is what its table needs."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from cltune.engine.devices import seeded
from cltune.engine.fast.traits import CPU
from cltune.engine.keys import Training
from cltune.engine.run import Run
from cltune.engine.update.hooks import hook, overrides
from cltune.engine.update.objective import active_terms
from cltune.errors import OptionError
from cltune.methods.base import Method
from cltune.options import options_of
from cltune.plugins.guard import guarded
from cltune.spec import RunSpec
from cltune.weighting import Weighting

_BASES: dict[str, tuple[type, str]] = {
    "method": (Method, "cltune.methods.Method"),
    "weighting": (Weighting, "cltune.weighting.Weighting"),
}


def check_factory(kind: str, name: str, factory: Callable[..., Any], reserved: Collection[str]) -> None:
    key = f"{kind}.name"
    options = set(options_of(factory))
    for option in sorted(options):
        if option.lower() in reserved:
            raise OptionError(
                key, f"{name} would never get its {option!r}, as {kind}.{option} is cltune's. Rename it."
            )
    if kind not in _BASES:
        return
    base, base_name = _BASES[kind]
    if not (isinstance(factory, type) and issubclass(factory, base)):
        raise OptionError(key, f"{name} must be a subclass of {base_name}.")
    for ancestor in factory.__mro__[: factory.__mro__.index(base)]:
        _check_fields(ancestor, options, key)
    for hook_name, default in vars(base).items():
        if inspect.isfunction(default) and not hook_name.startswith("_"):
            overrides(factory, hook_name)  # which refuses other arguments
    if issubclass(factory, Method) and overrides(factory, "references") and not overrides(factory, "combine"):
        raise OptionError(key, f"{name} has `references`, which do nothing without `combine`.")
    if issubclass(factory, Weighting) and factory.learned != any(
        getattr(factory, name) is not getattr(Weighting, name) for name in ("gradient", "descent")
    ):
        raise OptionError(key, f"{name} must have both `learned = True` and a `gradient`, or neither.")


def _check_fields(cls: type, options: set[str], key: str) -> None:
    """Refuses the two ways to declare an option in which Python silently keeps the inherited default."""
    annotated = {name for name, kind in inspect.get_annotations(cls).items() if "ClassVar" not in str(kind)}
    if annotated and "__dataclass_fields__" not in vars(cls):
        raise OptionError(key, f"{cls.__name__} has options, so it needs @dataclass(frozen=True).")
    if bare := (options & vars(cls).keys()) - annotated:
        raise OptionError(
            key,
            f"{cls.__name__}.{min(bare)} is an option, so it needs a type and @dataclass(frozen=True).",
        )


def checked_terms(method: Method, task: int) -> dict[str, float]:
    terms = guarded("method.name", lambda: method.terms(task))
    if not isinstance(terms, Mapping) or not terms:
        raise OptionError("method.name", f"`terms` must return a dict of names and default λ, not {terms!r}.")
    for term, value in terms.items():
        if not re.fullmatch(r"[a-z0-9_-]+", term if isinstance(term, str) else ""):
            raise OptionError(
                "method.name", f"name the term {term!r} with lower-case letters, digits, _ and - only."
            )
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise OptionError("method.name", f"the default λ of {term!r} must be 0 or more, not {value!r}.")
    return dict(terms)


@lru_cache(maxsize=32)
def check_first_loss(spec: RunSpec) -> None:
    """Calls `loss` once, without the body of `learn`, which may take long or end the process."""
    try:
        with seeded(CPU, "contract"):
            run = Run(Training((spec,)), CPU)
            run.begin(0)
            method, state = run.method, run.state
            script = method.learn(run, state.task)
            terms = method.loss(run.net(0), next(run.batches(2)), state), method.penalty(state)
    except Exception:  # it may need what `learn` prepares. If not, its runs fail with the traceback.
        return
    if not isinstance(script, Iterable):
        raise OptionError("method.name", "`learn` must yield its phases, as in `yield Phase()`.")
    active_terms("loss", terms[0], run)
    active_terms("penalty", terms[1], run)


def check_weights(weighting: Weighting, values: list[float]) -> None:
    lambdas = torch.tensor(values)

    def called(name: str, *arguments: Tensor) -> Tensor:
        result = guarded("weighting.name", lambda: getattr(weighting, name)(*arguments))
        if not isinstance(result, Tensor) or result.shape != lambdas.shape:
            raise OptionError(
                "weighting.name", f"`{name}` must return a tensor with one entry for each term."
            )
        return result

    s = called("start", lambdas)
    weights = called("weights", lambdas, s)
    if weighting.learned and not hook(weighting, "descent"):
        called("gradient", weights, s, torch.ones_like(lambdas))
