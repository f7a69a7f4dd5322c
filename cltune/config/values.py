"""Describes a Python value by its content, so that an edit to it shows."""

import dis
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from cltune.errors import CltuneError
from cltune.plugins.source_code import LIBRARIES

# What says only where a class was written, or follows from the rest of it.
_INCIDENTAL = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}


def described(
    value: Any, seen: dict[int, tuple[int, Any]], name_of: Callable[[Any], str | None]
) -> Iterator[str | bytes]:
    """All that a value's behaviour depends on, without the cells and lines in which it was written.

    name_of: gives the name of a module, class or function that needs no other description.
    """
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        yield repr(value)
    elif (isinstance(value, ModuleType | type | FunctionType) or is_cached(value)) and (
        name := name_of(value)
    ):
        yield name
    elif isinstance(value, set | frozenset):
        yield str(sorted(str(list(described(item, dict(seen), name_of))) for item in value))
    elif id(value) in seen:
        yield f"again {seen[id(value)][0]}"
    elif type(value) in (np.ndarray, np.memmap) and value.dtype != object:
        yield from (f"{value.dtype} {value.shape}", hashlib.sha256(value.tobytes()).digest())
    else:
        if not isinstance(value, tuple | CodeType):  # of which Python may share equal ones, or not
            seen[id(value)] = len(seen), value
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from described(part, seen, name_of)
        yield ")"


def _parts(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value)
    if type(value).__name__ in ("dict", "mappingproxy"):
        return list(value.items())
    if isinstance(value, CodeType):
        for step in dis.get_instructions(value):
            if step.opname == "IMPORT_NAME":
                _library(step.argval)
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars
        return [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, arguments]
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__, inspect.get_annotations(value)
        return [value.__code__, defaults, value.__closure__, globals_of(value), vars(value)]
    if isinstance(value, type):
        own = {name: part for name, part in sorted(vars(value).items()) if name not in _INCIDENTAL}
        return [value.__name__, value.__bases__, own]
    if is_cached(value):
        return [value.__wrapped__]
    if isinstance(value, CellType):
        return [value.cell_contents]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if type(value).__module__.startswith("torch") and hasattr(value, "numpy"):  # its pickle holds an address
        return [
            str(value.dtype),
            np.array(value.tolist()) if "bfloat" in str(value.dtype) else value.numpy(force=True),
            value.requires_grad,
        ]
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if not isinstance(reduced, str):
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if getattr(value, "__module__", None) == "__main__":
        raise CltuneError(
            f"it uses {reduced}, which is known only by its name, so edits to it cannot be tracked."
        )
    return [reduced]


def is_cached(value: Any) -> bool:
    return hasattr(type(value), "cache_clear") and hasattr(value, "__wrapped__")


def globals_of(function: FunctionType) -> Mapping[str, Any]:
    """The global variables that a function reads or writes."""
    own = function.__globals__
    return {name: own[name] for name in sorted(names_in(function.__code__, "_GLOBAL")) if name in own}


def names_in(code: CodeType, *operations: str) -> set[str]:
    """Those that such instructions use, also in the functions inside it."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname.endswith(operations)}
    return own.union(
        *(names_in(inner, *operations) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def is_importable(value: Any) -> bool:
    if value.__module__ == "builtins":
        return True
    found: Any = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def is_library(module: str) -> bool:
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None) or (top != "__main__" and find_spec(top))
    if not spec:
        return top != "__main__"  # one that is missing fails by itself
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return all(
        "site-packages" in Path(place).parts or any(Path(place).is_relative_to(root) for root in LIBRARIES)
        for place in map(str, places)
    )


def library_name(value: Any) -> str | None:
    """None for what was written in a notebook. Anything from a module of the user's is refused."""
    if isinstance(value, ModuleType):
        return _library(value.__name__)
    return f"{_library(value.__module__)}.{value.__qualname__}" if is_importable(value) else None


def _library(module: str) -> str:
    if not is_library(module):
        raise CltuneError(
            f"it uses your module {module}, whose edits cannot be tracked from here. Move it into a file "
            "beside that module, and import it from there."
        )
    return module
