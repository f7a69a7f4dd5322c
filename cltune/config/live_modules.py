"""Refuses a module whose variables were set from outside. Runs are keyed by, and get, only its file."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import cache
from inspect import unwrap
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from cltune.config.values import described, globals_of, is_library, names_in
from cltune.errors import CltuneError
from cltune.plugins.source_code import read_source

Place = tuple[ModuleType, tuple[str, ...]]  # a module, and the attributes that lead from it to a value
_PLAIN = (bool, int, float, str, bytes, tuple, type(None))


def check_against_file(module: ModuleType, name: str) -> None:
    """Looks at all that `name` uses of the user's modules."""
    imported = cache(_imported_afresh)
    for home, path in _variables((module, (name,)), set()):
        live = _at(home, path)
        # cltune runs a package's own module, whose caches then fill.
        if home.__package__ and not (isinstance(live, _PLAIN) or callable(live)):
            continue
        first = _content(_at(imported(home, 0), path))
        # What differs between two imports, such as random weights, says nothing.
        if imported(home, 0) and _content(live) != first == _content(_at(imported(home, 1), path)):
            raise CltuneError(
                f"{'.'.join((home.__name__, *path))} is not what {Path(str(home.__file__)).name} sets it to, "
                "and runs get only what is in the file. Set it there and reload the module, or make it an "
                "argument that the study sets."
            )


def _variables(place: Place, seen: set[Place]) -> Iterator[Place]:
    """The variables that the value in a place depends on, and any code that was put there from a notebook."""
    if place in seen or not _is_own(place[0]):
        return
    seen.add(place)
    value = _at(*place)
    value = unwrap(value) if callable(value) and not isinstance(value, type) else value
    if isinstance(value, ModuleType):
        return
    if not isinstance(value, type | FunctionType) or value.__module__ == "__main__":
        yield place
    elif _is_own(home := sys.modules.get(value.__module__)):
        assert home
        for inner in _within(home, value):
            yield from _variables(inner, seen)


def _within(home: ModuleType, value: type | FunctionType) -> Iterator[Place]:
    if isinstance(value, type):
        for base in value.__mro__:
            names = (name for name in vars(base) if not name.startswith("_") or name == "__init__")
            yield from ((sys.modules.get(base.__module__, home), (base.__name__, name)) for name in names)
        return
    assigned, attributes = (
        names_in(value.__code__, "STORE_GLOBAL"),
        names_in(value.__code__, "_ATTR", "_METHOD"),
    )
    for name, used in globals_of(value).items():
        if isinstance(used, ModuleType):
            yield from ((used, (attribute,)) for attribute in sorted(attributes & vars(used).keys()))
        elif name not in assigned and not name.startswith("__"):
            yield home, (name,)


def _is_own(module: ModuleType | None) -> bool:
    return bool(
        module and str(getattr(module, "__file__", "")).endswith(".py") and not is_library(module.__name__)
    )


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = getattr(value, name, None)
    return value


def _imported_afresh(module: ModuleType, attempt: int) -> ModuleType | None:
    fresh = ModuleType(module.__name__)
    vars(fresh).update(__file__=module.__file__, __package__=module.__package__)
    with suppress(Exception, SystemExit), redirect_stdout(None):  # one that does not load is reported later
        exec(compile(read_source(Path(str(module.__file__))), str(module.__file__), "exec"), vars(fresh))
        return fresh
    return None


def _content(value: Any) -> list[str | bytes] | None:
    def name_of(code: Any) -> str:
        return f"{getattr(code, '__module__', '')}.{getattr(code, '__qualname__', code.__name__)}"

    with suppress(Exception):  # such as an open file, which holds no setting
        return list(described(value, {}, name_of))
    return None
