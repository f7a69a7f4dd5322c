"""Makes a plug-in file of a class or function that has none, such as one from a notebook."""

import base64
import dis
import hashlib
import inspect
import io
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from cltune.errors import CltuneError
from cltune.support.files import write_atomically

MOST_BYTES = 100_000_000
_LIBRARIES = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[2])]
# What says only where a class was written, or follows from the rest of it.
_INCIDENTAL = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_FILE = """\
import base64
import pickle

{name} = pickle.loads(base64.b64decode("{payload}"))
"""


def reference_to(thing: Callable[..., Any], folder: Path) -> str:
    """The "FILE.py:NAME" that stands for it. What has no file gets one in `folder`, named by its content."""
    name = getattr(thing, "__name__", "")
    home = sys.modules.get(getattr(thing, "__module__", None) or "")
    if home and home.__name__ != "__main__" and getattr(home, name, None) is thing:
        lone = getattr(home, "__file__", None) and not home.__package__ and not _is_library(home.__name__)
        return f"{home.__file__ if lone else home.__name__}:{name}"
    name = name if name.isidentifier() and name not in ("base64", "pickle") else "given"
    hashed = hashlib.sha256(str(sys.version_info[:2]).encode())  # compiled code belongs to one Python
    try:
        for part in _described(thing, {}):
            hashed.update(part if isinstance(part, bytes) else f"{part}\0".encode())
        path = folder.resolve() / f"{name}_{hashed.hexdigest()[:16]}.py"
        # The first text stands, since two pickles of one object need not be equal.
        if not path.exists():
            write_atomically(path, _FILE.format(name=name, payload=_pickled(thing)).encode())
    except CltuneError:
        raise
    except Exception as error:
        raise CltuneError(
            f"{name} uses something that cannot be stored or sent to a worker: {error}"
        ) from None
    return f"{path}:{name}"


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """Without its tracking number, a class is loaded as a copy, and not over the user's own."""
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and isinstance(reduced, tuple):
            given = (
                None if isinstance(a, str) and re.fullmatch("[0-9a-f]{32}", a) else a for a in reduced[1]
            )
            return (reduced[0], tuple(given), *reduced[2:])
        return reduced


def _pickled(thing: object) -> str:
    _Pickler(file := io.BytesIO()).dump(thing)
    if file.tell() > MOST_BYTES:
        raise CltuneError(
            f"it uses over {MOST_BYTES // 10**6} MB of variables. Save large arrays to a file, and load that."
        )
    return base64.b64encode(file.getvalue()).decode()


def _described(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str | bytes]:
    """All that a value's behaviour depends on, without the cells and lines in which it was written."""
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        yield repr(value)
    elif isinstance(value, ModuleType):
        yield _library(value.__name__)
    elif isinstance(value, type | FunctionType) and _is_importable(value):
        yield f"{_library(value.__module__)}.{value.__qualname__}"
    elif isinstance(value, set | frozenset):
        yield str(sorted(str(list(_described(item, dict(seen)))) for item in value))
    elif id(value) in seen:
        yield f"again {seen[id(value)][0]}"
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (f"{value.dtype} {value.shape}", hashlib.sha256(value.tobytes()).digest())
    else:
        if not isinstance(value, tuple | CodeType):  # of which Python may share equal ones, or not
            seen[id(value)] = len(seen), value
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _described(part, seen)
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
        return [value.__code__, defaults, value.__closure__, _globals_of(value), vars(value)]
    if isinstance(value, type):
        own = {name: part for name, part in sorted(vars(value).items()) if name not in _INCIDENTAL}
        return [value.__name__, value.__bases__, own]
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
        ]
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    return (
        [reduced]
        if isinstance(reduced, str)
        else [list(p) if isinstance(p, Iterator) else p for p in reduced]
    )


def _globals_of(function: FunctionType) -> Mapping[str, Any]:
    """The global variables that a function reads or writes, also in the functions inside it."""

    def names(code: CodeType) -> Iterator[str]:
        yield from (step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL"))
        for inner in code.co_consts:
            yield from names(inner) if isinstance(inner, CodeType) else ()

    own = function.__globals__
    return {name: own[name] for name in sorted(set(names(function.__code__))) if name in own}


def _is_importable(value: Any) -> bool:
    if value.__module__ == "builtins":
        return True
    found: Any = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None) or (top != "__main__" and find_spec(top))
    if not spec:
        return top != "__main__"  # one that is missing fails by itself
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return all(
        "site-packages" in Path(place).parts or any(Path(place).is_relative_to(root) for root in _LIBRARIES)
        for place in map(str, places)
    )


def _library(module: str) -> str:
    if not _is_library(module):
        raise CltuneError(
            f"it uses your module {module}, whose edits cannot be tracked from here. Move it into a file "
            "beside that module, and import it from there."
        )
    return module
