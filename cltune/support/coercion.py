"""Checks settings with pydantic, after reading them as people type them."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, TypeAdapter, ValidationError

from cltune.errors import OptionError, suggest
from cltune.options import REQUIRED, Option, Rule, accepts, implied_options, options_of

# By the start of pydantic's type of error.
_CAUSES = {
    "int": "must be a whole number, not {shown}.",
    "float": "must be a number, not {shown}.",
    "bool": "must be true or false, not {input!r}.",
    "string_too_long": "is longer than the limit of 4,096 characters.",
    "string": "must be text in quotes and not empty, not {input!r}.",
    "value_error": "{ctx[error]}",
}
_adapters: dict[str, TypeAdapter[Any]] = {}


class _MaybeThousands(float):
    """A number written like 2.000, which is two thousand in much of the world. Refused as a whole number."""


def read_float(text: str) -> float:
    return _MaybeThousands(text) if re.fullmatch(r"[1-9]\d{0,2}\.000", text) else float(text)


def resolve(
    factory: Callable[..., Any], given: Mapping[str, Any], section: str, folder: Path
) -> dict[str, Any]:
    """Every option of `factory`, checked and with defaults filled in. Paths start from `folder`."""
    resolved, known = {}, options_of(factory)
    for name, option in (dict.fromkeys(given, Option(Any, None)) | known).items():
        key, value = f"{section}.{name}", given.get(name, option.default)
        if not accepts(factory, name):
            raise OptionError(key, f"unknown key. {suggest(name, known)}")
        if value is REQUIRED:
            raise OptionError(key, "is required here.")
        unset = name not in given or (name in implied_options(factory) and _off((bool,), value) is None)
        if (option.default if unset else value) is None:
            value = None
        else:
            value = _default(factory, name, key) if unset else coerce(value, option.annotation, key)
        resolved[name] = settled(value, folder)
    return resolved


@cache
def _default(factory: Callable[..., Any], name: str, key: str) -> Any:
    """An option's checked default. A large grid asks for each thousands of times."""
    option = options_of(factory)[name]
    return coerce(option.default, option.annotation, key)


def coerce(value: Any, annotation: Any, key: str) -> Any:
    # By its spelling, because `int | str` and `str | int` are equal, yet try their types in another order.
    if (spelling := repr(annotation)) not in _adapters:
        _adapters[spelling] = TypeAdapter(_lenient(annotation))
    try:
        return _adapters[spelling].validate_python(value)
    except ValidationError as failure:
        error = failure.errors()[0]
    cause = next((text for kind, text in _CAUSES.items() if error["type"].startswith(kind)), "{msg}.")
    listed = isinstance(error["input"], list)
    shown = "a list. Values to search go under [search.space]" if listed else repr(error["input"])
    raise OptionError(key, cause.format(**error, shown=shown))


def _lenient(annotation: Any) -> Any:
    """The same type, with a reader in front of each part. One that no study file can hold is not checked."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        rules = [AfterValidator(partial(_obeyed, rule)) for rule in parts if isinstance(rule, Rule)]
        return Annotated[_lenient(parts[0]), *rules, None]
    if origin in (Union, UnionType):
        kinds = tuple(dict.fromkeys(_lenient(part) for part in parts if part is not NoneType))
        kind = Annotated[reduce(or_, kinds), Field(union_mode="left_to_right")] if kinds[1:] else kinds[0]
        return Annotated[kind | None, BeforeValidator(partial(_off, parts))] if NoneType in parts else kind
    if origin is Literal:
        return Annotated[Any, BeforeValidator(partial(_choice, parts))]
    if origin in (tuple, list, Sequence) and parts:
        length = len(parts) if origin is tuple and ... not in parts else None
        items = tuple(map(_lenient, parts)) if length else (_lenient(parts[0]), ...)
        return Annotated[tuple[items], BeforeValidator(partial(_listed, length))]  # type: ignore[valid-type]
    if annotation in (int, float):
        return Annotated[annotation, Field(strict=True), BeforeValidator(partial(_number, annotation))]
    if annotation in (str, Path):
        text = Annotated[str, Field(max_length=4096, pattern=r"\S"), BeforeValidator(_text)]
        return text if annotation is str else Annotated[text, AfterValidator(_path)]
    return Annotated[StrictBool, BeforeValidator(_boolean)] if annotation is bool else Any


def _obeyed(rule: Rule, value: Any) -> Any:
    if not rule.holds(value):
        raise ValueError(f"must be {rule.wording}, not {value!r}.")
    return value


def _off(kinds: tuple[Any, ...], value: Any) -> Any:
    """None for the words that switch an inherited setting off, as TOML has no null."""
    return None if _word(value) in ("none", "off") or (value is False and bool not in kinds) else value


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    if _word(value) not in (by_word := {_word(choice): choice for choice in choices}):
        raise ValueError(f"cannot be {value!r}. {suggest(str(value), map(str, choices))}")
    return by_word[_word(value)]


def _listed(length: int | None, value: Any) -> Sequence[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    if length not in (None, len(items)):
        raise ValueError(f"must be a list of {length} values, not {value!r}.")
    return items


def _boolean(value: Any) -> Any:
    return {"true": True, "yes": True, "false": False, "no": False}.get(_word(value), value)


def _number(kind: type, value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"[-+]?\d+(,\d+)+", text):
            raise ValueError(
                f"{value!r} has a comma. Write decimals with a point, and no thousands separator."
            )
        with suppress(ValueError):
            value = int(text) if re.fullmatch(r"[-+]?\d+", text) else read_float(text)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if not abs(value) <= 1e300:
        raise ValueError("must be a finite number.")
    if kind is int and isinstance(value, _MaybeThousands):
        raise ValueError(f"{value:.3f} is ambiguous. Write {value:.0f} or {value * 1000:.0f}.")
    return value if value % 1 else kind(value) + 0  # adding 0 turns -0.0 into 0.0: both give one run key


def _text(value: Any) -> Any:
    if isinstance(value, str) and value.strip() and re.search(r"[\x00-\x1f]", value):
        raise ValueError(f"{value!r} holds a control character. Put Windows paths in 'single quotes'.")
    return str(value) if isinstance(value, Path) else value


def _path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text!r} names a home folder that does not exist.") from None


def _word(value: Any) -> str:
    return str(value).strip().lower()


def settled(value: Any, folder: Path) -> Any:
    if isinstance(value, list | tuple):
        return tuple(settled(item, folder) for item in value)
    return (folder / value).resolve() if isinstance(value, Path) else value
