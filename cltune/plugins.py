"""The user's own code, named as `file.py:attribute` or `module:attribute`."""

import ast
import hashlib
import importlib.util
import sys
import tokenize
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from cltune.errors import CltuneError, OptionError, suggest


@dataclass(frozen=True)
class Plugin:
    """Holds the source text, so a worker elsewhere runs the very code that the run key names.

    sources: (path, text) of the neighbouring files that it imports, and last of the file itself.
    module: set for an installed module, which workers import themselves.
    """

    attribute: str
    sources: tuple[tuple[str, str], ...]
    module: str | None = None

    @cached_property
    def digest(self) -> str:
        texts = [self.attribute, *(text for _, text in self.sources)]
        return hashlib.sha256(repr(texts).encode()).hexdigest()[:32]

    def load(self) -> Callable[..., Any]:
        return getattr(_module(self.sources, self.module), self.attribute)


def find_plugin(reference: str, folder: Path, key: str) -> Plugin:
    location, _, attribute = reference.rpartition(":")
    try:
        if location.lower().endswith(".py"):
            path = (folder / Path(location).expanduser()).resolve()
            if not path.is_file():
                raise OptionError(key, f"there is no file {path}.")
            plugin = Plugin(attribute, tuple(_with_neighbours(path, set())))
        else:
            found = importlib.util.find_spec(location)
            if found is None or not found.origin:
                raise OptionError(key, f"there is no module {location!r}. A file's name must end in .py.")
            plugin = Plugin(attribute, ((found.origin, _source_at(found.origin)),), location)
        module = _module(plugin.sources, plugin.module)
    except OptionError:
        raise
    except Exception as error:
        raise OptionError(key, f"{location} does not load: {describe(error)}") from error
    if not callable(getattr(module, attribute, None)):
        names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
        raise OptionError(
            key, f"{location} has no class or function {attribute!r}. {suggest(attribute, names)}"
        )
    return plugin


def describe(error: BaseException) -> str:
    """One line for an error in the user's code: what it was, and the last place outside libraries."""
    library = (sys.prefix, sys.base_prefix, str(Path(__file__).parent), "<")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(library)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def _read(path: Path) -> str:
    with tokenize.open(path) as file:  # as Python reads it: no BOM, one kind of line end
        return file.read()


def _source_at(origin: str) -> str:
    return _read(Path(origin)) if origin.endswith(".py") else Path(origin).name


def _with_neighbours(path: Path, seen: set[Path]) -> Iterator[tuple[str, str]]:
    seen.add(path)
    text = _read(path)
    for node in ast.walk(ast.parse(text, str(path))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module:
            names = [node.module]
        for name in names:
            neighbour = path.with_name(f"{name}.py")
            if name not in sys.stdlib_module_names and neighbour.is_file() and neighbour not in seen:
                yield from _with_neighbours(neighbour, seen)
    yield str(path), text


@cache
def _module(sources: tuple[tuple[str, str], ...], installed: str | None) -> types.ModuleType:
    if installed:
        module = importlib.import_module(installed)
        if _source_at(str(module.__file__)) != sources[0][1]:
            raise CltuneError(f"{module.__file__} differs from the {installed} that the study started with.")
        return module
    names = [Path(path).stem for path, _ in sources[:-1]]
    names.append(f"cltune_plugin_{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}")
    for name, (path, text) in zip(names, sources, strict=True):
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = path
        exec(compile(text, path, "exec"), vars(module))
    return module
