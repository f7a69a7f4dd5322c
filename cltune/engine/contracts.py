"""Checks, before any training, that a plug-in is what its table needs."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from cltune.engine.devices import seeded
from cltune.engine.traits import CPU, build_network
from cltune.errors import OptionError
from cltune.kernels.library import torch_kernels
from cltune.methods.base import Method, State, Task
from cltune.methods.batch import Batch
from cltune.models.network import Net
from cltune.options import options_of
from cltune.plugins.guard import guarded
from cltune.spec import Component, Split
from cltune.weighting import Weighting

_BASES: dict[str, tuple[type, str]] = {
    "method": (Method, "cltune.methods.Method"),
    "weighting": (Weighting, "cltune.weighting.Weighting"),
}


def check_factory(kind: str, name: str, factory: Callable[..., Any]) -> None:
    key = f"{kind}.name"
    reserved = {"name", *(options_of(Split) if kind == "data" else ())}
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
    if issubclass(factory, Weighting) and factory.learned != (factory.gradient is not Weighting.gradient):
        raise OptionError(key, f"{name} must have both `learned = True` and a `gradient`, or neither.")
    if issubclass(factory, Method) and not _yields(inspect.unwrap(factory.learn)):
        raise OptionError(key, f"the `learn` of {name} must yield its phases, as in `yield Phase()`.")


def _yields(learn: Callable[..., Any]) -> bool:
    """Itself, or by returning another method's `learn`."""
    return inspect.isgeneratorfunction(learn) or "learn" in learn.__code__.co_names


def _check_fields(cls: type, options: set[str], key: str) -> None:
    """Python would silently keep the inherited default in both of these cases."""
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


@lru_cache
def check_first_loss(component: Component, model: Component, input_shape: tuple[int, ...]) -> None:
    """Calls `loss` once, as in the first task but without `learn`, which may take long."""
    method, network = component.build(), build_network(model, input_shape, 2, seed=0)
    declared = method.terms(0)
    params, buffers = network.tensors()
    shapes = {name: tuple(value.shape) for name, value in params.items()}
    task = Task(0, False, "class", tuple(declared), ((0, 2),))
    state = State(params, buffers, {}, shapes, task, torch.tensor(0.1))
    batch = Batch(torch.zeros(2, *input_shape), torch.arange(2), {"new": 2})
    try:
        with seeded(CPU, "contract"), torch_kernels():
            outputs = {
                "loss": method.loss(Net(network, params, buffers), batch, state),
                "penalty": method.penalty(state),
            }
    except Exception:  # it may need what `learn` prepares. If not, its runs fail with the traceback.
        return
    for source, terms in outputs.items():
        if not isinstance(terms, Mapping):
            raise OptionError(
                "method.name", f"`{source}` must return a dict of terms, not {type(terms).__name__}."
            )
        for term, value in terms.items():
            if term not in declared:
                raise OptionError(
                    "method.name",
                    f"`{source}` returns {term!r} in the first task, whose terms are {list(declared)}.",
                )
            if not isinstance(value, Tensor) or value.ndim:
                raise OptionError("method.name", f"the loss term {term!r} must be a scalar tensor.")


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
    if weighting.learned:
        called("gradient", weights, s, torch.ones_like(lambdas))
