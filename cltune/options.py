"""Checks settings against the annotated signature of the class or function that takes them."""

import inspect
import math
import re
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cltune.errors import OptionError, suggest

__all__ = ["Count", "Fraction", "NonNegative", "Positive"]

REQUIRED = inspect.Parameter.empty
# cltune passes these itself, so a study file cannot set them.
SUPPLIED = ("input_shape",)


@dataclass(frozen=True)
class Rule:
    wording: str
    holds: Callable[[Any], bool]


Positive = Annotated[float, Rule("greater than 0", lambda value: value > 0)]
NonNegative = Annotated[float, Rule("0 or more", lambda value: value >= 0)]
Fraction = Annotated[float, Rule("between 0 and 1, both excluded", lambda value: 0 < value < 1)]
Decay = Annotated[float, Rule("at least 0 and below 1", lambda value: 0 <= value < 1)]
Share = Annotated[float, Rule("above 0 and at most 1", lambda value: 0 < value <= 1)]
Count = Annotated[int, Rule("from 1 to 1,000,000,000", lambda value: 1 <= value <= 10**9)]
Index = Annotated[int, Rule("from 0 to 2^63 - 1", lambda value: 0 <= value < 2**63)]


class MaybeThousands(float):
    """Written like 2.000, which is two thousand in much of the world. Refused as a whole number."""

    PATTERN = re.compile(r"[1-9]\d{0,2}\.000")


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


def accepts(factory: Callable[..., Any], name: str) -> bool:
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters_of(factory).values())
    return name in options_of(factory) or (takes_any and name not in SUPPLIED)


def resolve(
    factory: Callable[..., Any], given: Mapping[str, Any], section: str, folder: Path
) -> dict[str, Any]:
    """Every option of `factory`, checked and with defaults filled in. Paths start from `folder`."""
    known = options_of(factory)
    for name in given:
        if not accepts(factory, name):
            raise OptionError(f"{section}.{name}", f"unknown key. {suggest(name, known)}")
    resolved = {name: _frozen(value) for name, value in given.items() if name not in known}
    for name, option in known.items():
        key = f"{section}.{name}"
        if name not in given and option.default is REQUIRED:
            raise OptionError(key, "is required here.")
        value = given.get(name, option.default)
        if value is not None:
            value = coerce(value, option.annotation, key)
        resolved[name] = _anchored(value, folder)
    return resolved


def coerce(value: Any, annotation: Any, key: str) -> Any:
    """`value` as the annotated type. Quoted numbers and any letter case are taken as meant."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        value = coerce(value, arguments[0], key)
        for rule in arguments[1:]:
            if isinstance(rule, Rule) and not rule.holds(value):
                raise OptionError(key, f"must be {rule.wording}, not {value!r}.")
        return value
    if origin in (Union, types.UnionType):
        return _first_fit(value, arguments, key)
    if origin is Literal:
        for choice in arguments:
            if str(choice).lower() == str(value).strip().lower():
                return choice
        raise OptionError(key, f"cannot be {value!r}. {suggest(str(value), map(str, arguments))}")
    if origin in (tuple, list, Sequence) and arguments:
        items = value if isinstance(value, list | tuple) else [value]
        fixed_length = origin is tuple and Ellipsis not in arguments
        if fixed_length and len(items) != len(arguments):
            raise OptionError(key, f"must be a list of {len(arguments)} values, not {value!r}.")
        kinds = arguments if fixed_length else arguments[:1] * len(items)
        return tuple(coerce(item, kind, key) for item, kind in zip(items, kinds, strict=True))
    if annotation is bool:
        return _boolean(value, key)
    if annotation in (int, float):
        return _number(value, annotation, key)
    if annotation in (str, Path):
        return _text(value, annotation, key)
    return _frozen(value)


def bare(name: str) -> str:
    """Without letter case and punctuation, so that "Fashion_MNIST" answers to "fashion-mnist"."""
    return re.sub(r"[-_+/. ]", "", name.lower())


def read_float(text: str) -> float:
    return MaybeThousands(text) if MaybeThousands.PATTERN.fullmatch(text) else float(text)


def _annotation(parameter: inspect.Parameter) -> Any:
    if parameter.name == "root":
        return Path
    if parameter.annotation is REQUIRED or isinstance(parameter.annotation, str):
        return next(
            (kind for kind in (bool, int, float, str, Path) if isinstance(parameter.default, kind)), Any
        )
    return parameter.annotation


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, tuple):
        return tuple(_anchored(item, folder) for item in value)
    return (folder / value).resolve() if isinstance(value, Path) else value


def _first_fit(value: Any, kinds: tuple[Any, ...], key: str) -> Any:
    # TOML has no null, so these switch an inherited setting off.
    if type(None) in kinds and isinstance(value, str) and value.strip().lower() in ("none", "off"):
        return None
    errors = []
    for kind in kinds:
        if kind is not type(None):
            try:
                return coerce(value, kind, key)
            except OptionError as error:
                errors.append(error)
    if type(None) in kinds and value is False:
        return None
    raise errors[0]


def _boolean(value: Any, key: str) -> bool:
    words = {"true": True, "yes": True, "false": False, "no": False}
    try:
        return words[str(value).strip().lower()]
    except KeyError:
        raise OptionError(key, f"must be true or false, not {value!r}.") from None


def _number(value: Any, kind: type, key: str) -> int | float:
    wanted = "a whole number" if kind is int else "a number"
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"[-+]?\d+(,\d+)+", text):
            raise OptionError(
                key, f"{value!r} has a comma. Write decimals with a point, and no thousands separator."
            )
        try:
            value = int(text) if re.fullmatch(r"[-+]?\d+", text) else read_float(text)
        except ValueError:
            raise OptionError(key, f"must be {wanted}, not {value!r}.") from None
    if isinstance(value, list):
        raise OptionError(key, f"must be {wanted}, not a list. Values to search go under [search.space].")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise OptionError(key, f"must be {wanted}, not {value!r}.")
    if abs(value) > 1e300 or math.isnan(value):
        raise OptionError(key, "must be a finite number.")
    if kind is int and isinstance(value, MaybeThousands):
        raise OptionError(key, f"{value:.3f} is ambiguous. Write {value:.0f} or {value * 1000:.0f}.")
    if kind is int and value != int(value):
        raise OptionError(key, f"must be {wanted}, not {value!r}.")
    return kind(value) + 0  # adding 0 turns -0.0 into 0.0, so that both give one run key


def _text(value: Any, kind: type, key: str) -> str | Path:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise OptionError(key, f"must be text in quotes and not empty, not {value!r}.")
    if len(str(value)) > 4096:
        raise OptionError(key, "is longer than the limit of 4,096 characters.")
    if re.search(r"[\x00-\x1f]", str(value)):
        raise OptionError(key, f"{value!r} holds a control character. Put Windows paths in 'single quotes'.")
    if kind is str:
        return str(value)
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise OptionError(key, f"{value!r} names a home folder that does not exist.") from None


def _frozen(value: Any) -> Any:
    return tuple(_frozen(item) for item in value) if isinstance(value, list | tuple) else value
