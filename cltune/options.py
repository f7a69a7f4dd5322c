"""Checked types, and the options that a class or function takes."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

__all__ = ["Count", "Fraction", "NonNegative", "Positive", "Share", "Size"]

REQUIRED = inspect.Parameter.empty
# cltune passes these itself, so a study file cannot set them.
SUPPLIED = ("input_shape", "task_sizes", "input_options")


@dataclass(frozen=True)
class Bounds:
    """Arguments for pydantic's `Field`, which training must not import."""

    gt: float | None = None
    ge: float | None = None
    lt: float | None = None
    le: float | None = None


Positive = Annotated[float, Bounds(gt=0)]
NonNegative = Annotated[float, Bounds(ge=0)]
Fraction = Annotated[float, Bounds(gt=0, lt=1)]
Decay = Annotated[float, Bounds(ge=0, lt=1)]
Share = Annotated[float, Bounds(gt=0, le=1)]
Count = Annotated[int, Bounds(ge=1, le=10**9)]
Size = Annotated[int, Bounds(ge=0, le=10**9)]
Proportion = Annotated[float, Bounds(ge=0, le=1)]
Side = Annotated[int, Bounds(ge=1, le=1024)]
Index = Annotated[int, Bounds(ge=0, le=2**63 - 1)]


@dataclass(frozen=True)
class Implied:
    """Keeps an option out of a run's key while it has the value that leaving it out would give.

    value: gives that from all the options. Without it, it is the option's default.
    """

    value: Callable[[Mapping[str, Any]], Any] | None = None


Value = TypeVar("Value")
# An option that came after runs were first stored. They keep their keys, as they had its default.
Late = Annotated[Value, Implied()]


@dataclass(frozen=True)
class Option:
    annotation: Any
    default: Any


@cache
def parameters_of(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(factory, eval_str=True).parameters
    except NameError:  # annotations that exist only for type checkers
        return inspect.signature(factory).parameters


@cache
def options_of(factory: Callable[..., Any]) -> dict[str, Option]:
    """The named arguments of a dataclass, class or function."""
    return {
        name: Option(_annotation(parameter), parameter.default)
        for name, parameter in parameters_of(factory).items()
        if name not in SUPPLIED and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


@cache
def implied_options(factory: Callable[..., Any]) -> dict[str, Implied]:
    return {
        name: mark
        for name, option in options_of(factory).items()
        for mark in getattr(option.annotation, "__metadata__", ())
        if isinstance(mark, Implied)
    }


def keyed(factory: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that go into a run's key: none that is unset or implied."""
    kept = {name: value for name, value in options.items() if value is not None}
    for name, mark in implied_options(factory).items():
        if name in kept and kept[name] == (
            mark.value(options) if mark.value else options_of(factory)[name].default
        ):
            del kept[name]
    return kept


@cache
def accepts(factory: Callable[..., Any], name: str) -> bool:
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters_of(factory).values())
    return name in options_of(factory) or (takes_any and name not in SUPPLIED)


@lru_cache(maxsize=1024)
def bare(name: str) -> str:
    """The name without letter case and punctuation, so that "Fashion_MNIST" answers to "fashion-mnist"."""
    return re.sub(r"[-_+/. ]", "", name.lower())


def _annotation(parameter: inspect.Parameter) -> Any:
    if parameter.name == "root":
        return Path
    if parameter.annotation is REQUIRED or isinstance(parameter.annotation, str):
        return next(
            (kind for kind in (bool, int, float, str, Path) if isinstance(parameter.default, kind)), Any
        )
    return parameter.annotation
