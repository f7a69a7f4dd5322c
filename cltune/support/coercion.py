"""Checks settings with pydantic, after reading them as people type them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial, reduce
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, TypeAdapter, ValidationError

from cltune.errors import OptionError, suggest
from cltune.options import REQUIRED, Bounds, Option, accepts, implied_options, options_of

# By the start of pydantic's type of error.
_CAUSES = {
    "int": "must be a whole number with no separators, not {shown}.",
    "float": "must be a number, with a point and no comma, not {shown}.",
    "bool": "must be true or false, not {input!r}.",
    "string_type": "must be text in quotes, not {input!r}.",
    "string_too_long": "is longer than the limit of 4,096 characters.",
    "string_pattern": "{input!r} is empty or has a control character. Put Windows paths in 'single quotes'.",
    "missing": "needs more values than {input!r}.",
    "too_long": "needs fewer values than {input!r}.",
    "value_error": "{ctx[error]}",
}
_ONE_LINE = r"^ *[^ \x00-\x1f][^\x00-\x1f]*$"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_adapters: dict[str, TypeAdapter[Any]] = {}


class _MaybeThousands(float):
    """A number written like 2.000, which is two thousand in much of the world. Refused as a whole number."""


def read_float(text: str) -> float:
    return _MaybeThousands(text) if _THOUSANDS.fullmatch(text) else float(text)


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
        _adapters[spelling] = TypeAdapter(_checked(annotation), config={"allow_inf_nan": False})
    try:
        return _adapters[spelling].validate_python(value)
    except ValidationError as failure:
        error = failure.errors()[0]
    own = error["msg"].replace("Input should", "must") + ", not {shown}."
    cause = next((text for kind, text in _CAUSES.items() if error["type"].startswith(kind)), own)
    listed = isinstance(error["input"], list)
    shown = "a list. Values to search go under [search.space]" if listed else repr(error["input"])
    raise OptionError(key, cause.format(**error, shown=shown))


def _checked(annotation: Any) -> Any:
    """The type that pydantic checks. One that no study file can hold is not checked.

    Run keys depend on the types that come out, so a union takes the first of its types that fits.
    """
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        bounds = [Field(**asdict(part)) for part in parts if isinstance(part, Bounds)]
        return Annotated[_checked(parts[0]), *bounds, None]
    if origin in (Union, UnionType):
        kinds = tuple(dict.fromkeys(_checked(part) for part in parts if part is not NoneType))
        kind = Annotated[reduce(or_, kinds), Field(union_mode="left_to_right")] if kinds[1:] else kinds[0]
        return Annotated[kind | None, BeforeValidator(partial(_off, parts))] if NoneType in parts else kind
    if origin is Literal:
        return Annotated[Any, BeforeValidator(partial(_choice, parts))]
    if origin in (tuple, list, Sequence) and parts:
        fixed = origin is tuple and ... not in parts
        items = tuple(map(_checked, parts)) if fixed else (_checked(parts[0]), ...)
        return Annotated[tuple[items], BeforeValidator(_listed)]  # type: ignore[valid-type]
    if annotation in (int, float):
        number = Annotated[annotation, BeforeValidator(partial(_unambiguous, annotation))]
        return Annotated[number, AfterValidator(lambda value: value + 0)]  # -0.0 gets the run key of 0.0
    if annotation in (str, Path):
        text = Annotated[str, Field(max_length=4096, pattern=_ONE_LINE), BeforeValidator(_text)]
        return text if annotation is str else Annotated[text, AfterValidator(_path)]
    return Annotated[StrictBool, BeforeValidator(_boolean)] if annotation is bool else Any


def _off(kinds: tuple[Any, ...], value: Any) -> Any:
    """None for the words that switch an inherited setting off, as TOML has no null."""
    return None if _word(value) in ("none", "off") or (value is False and bool not in kinds) else value


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    if _word(value) not in (by_word := {_word(choice): choice for choice in choices}):
        raise ValueError(f"cannot be {value!r}. {suggest(str(value), map(str, choices))}")
    return by_word[_word(value)]


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _boolean(value: Any) -> Any:
    return {"true": True, "yes": True, "false": False, "no": False}.get(_word(value), value)


def _unambiguous(kind: type, value: Any) -> Any:
    """Refuses what pydantic would take for a number. Its strict mode would also refuse 2e3 and "0.5"."""
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value!r}.")
    text = f"{value:.3f}" if isinstance(value, _MaybeThousands) else str(value).strip()
    if kind is int and _THOUSANDS.fullmatch(text):
        raise ValueError(f"{text} is ambiguous. Write {text[:-4]} or {text.replace('.', '')}.")
    return value


def _text(value: Any) -> Any:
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
