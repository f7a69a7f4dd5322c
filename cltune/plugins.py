"""The user's own code, named as `file.py:attribute` or `module:attribute`."""

import ast
import builtins
import hashlib
import importlib.util
import os
import sys
import sysconfig
import tokenize
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from cltune.errors import CltuneError, OptionError, suggest

Sources = tuple[tuple[str, str], ...]

_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), Path(__file__).parent)
)


@dataclass(frozen=True)
class Plugin:
    """Holds the source text, so a worker elsewhere runs the very code that the run key names.

    sources: (path, text) of the neighbouring files that it imports, and last of the file itself.
    module: set for an installed module, which workers import themselves.
    """

    attribute: str
    sources: Sources
    module: str | None = None

    @cached_property
    def digest(self) -> str:
        return _digest([self.attribute, *_texts(self.sources)])

    def load(self) -> Callable[..., Any]:
        return getattr(self.imported(), self.attribute)

    def imported(self) -> ModuleType:
        if not self.module:
            return _private_module(self.sources)
        module, texts = _installed_module(self.module)
        if texts != _texts(self.sources):
            raise CltuneError(
                f"this process has imported another version of {self.module} than the study's. "
                "Restart Python, and install the same version on every worker."
            )
        return module


def find_plugin(reference: str, folder: Path, key: str) -> Plugin:
    location, _, attribute = (part.strip() for part in reference.rpartition(":"))
    try:
        if location.lower().endswith(".py"):
            path = (folder / Path(location).expanduser()).resolve()
            if not path.is_file():
                raise OptionError(key, f"there is no file {path}.")
            plugin = Plugin(attribute, tuple(_with_imports(path, path.parent, None, set())))
        elif sources := _installed_sources(location):
            plugin = Plugin(attribute, sources, location)
        else:
            raise OptionError(key, f"there is no module {location!r}. A file's name must end in .py.")
        module = plugin.imported()
    except OptionError:
        raise
    except (Exception, SystemExit) as error:  # a script may parse its command line as it is imported
        raise OptionError(key, f"{location} does not load: {describe(error)}") from error
    if not callable(getattr(module, attribute, None)):
        names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
        raise OptionError(
            key, f"{location} has no class or function {attribute!r}. {suggest(attribute, names)}"
        )
    return plugin


def describe(error: BaseException) -> str:
    """One line for an error in the user's code: what it was, and the last place outside libraries."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith((*_LIBRARIES, "<"))]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def guarded(key: str, call: Callable[[], Any], context: str = "") -> Any:
    """For calls before training, where an error in the user's code is bad input."""
    try:
        return call()
    except CltuneError:
        raise
    except Exception as error:
        raise OptionError(key, f"{context}it raised {describe(error)}") from error


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:32]


def _texts(sources: Sources) -> list[str]:
    return [text for _, text in sources]


def _read(path: Path) -> str:
    with tokenize.open(path) as file:  # as Python reads it: no BOM, one kind of line end
        return file.read()


def _with_imports(path: Path, root: Path, package: str | None, seen: set[Path]) -> Iterator[tuple[str, str]]:
    """The files under `root` that `path` imports, only those of `package` if given, and then itself."""
    seen.add(path)
    text = _read(path)
    for parts in _imported_names(ast.parse(text, str(path)), path.parent.relative_to(root).parts):
        if parts[0] == package if package else parts[0] not in (*sys.stdlib_module_names, "cltune"):
            for length in range(1, len(parts) + 1):
                stem = root.joinpath(*parts[:length])
                for file in (stem / "__init__.py", stem.with_suffix(".py")):
                    if file not in seen and file.is_file():
                        yield from _with_imports(file, root, package, seen)
    yield str(path), text


def _imported_names(tree: ast.AST, package: tuple[str, ...]) -> Iterator[list[str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*start, *module, alias.name] for alias in node.names)


def _installed_sources(name: str) -> Sources:
    """For a library, its version stands for the rest of it. A package under development is followed."""
    found = importlib.util.find_spec(name) if name else None
    if found is None or not found.origin:
        return ()
    path, package = Path(found.origin), name.partition(".")[0]
    if path.suffix == ".py" and not found.origin.startswith(_LIBRARIES):
        root = path.parents[name.count(".") + (path.stem == "__init__")]
        return tuple(_with_imports(path, root, package, set()))
    version = getattr(importlib.import_module(package), "__version__", "")
    return (package, str(version)), (str(path), _read(path) if path.suffix == ".py" else "")


@cache
def _installed_module(name: str) -> tuple[ModuleType, list[str]]:
    """With its text at the time, as Python will not import it again after an edit."""
    return importlib.import_module(name), _texts(_installed_sources(name))


@cache
def _private_module(sources: Sources) -> ModuleType:
    package = _PrivatePackage(sources)
    sys.meta_path.insert(0, package)
    return importlib.import_module(f"{package.name}.{_PrivatePackage.MAIN}")


class _PrivatePackage:
    """Imports a plug-in and its neighbours from their texts, under a name that depends on those texts.

    So no two plug-ins share a neighbour by accident, and an edit takes effect within one process.
    """

    MAIN = "__plugin__"

    def __init__(self, sources: Sources) -> None:
        self.name = f"cltune_plugin_{_digest(sources)[:16]}"
        root = Path(sources[-1][0]).parent
        self._files = {self.MAIN: sources[-1]}
        self._folders = {""}
        for path, text in sources[:-1]:
            parts = Path(path).relative_to(root).with_suffix("").parts
            self._files[".".join(parts).removesuffix(".__init__")] = path, text
            self._folders |= {".".join(parts[:length]) for length in range(len(parts))}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != self.name or not self._holds(name):
            return None
        return ModuleSpec(fullname, self, is_package=name in self._folders)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if source := self._files.get(module.__name__.partition(".")[2]):
            path, text = source
            vars(module).update(__file__=path, __builtins__=vars(builtins) | {"__import__": self._import})
            exec(compile(text, path, "exec"), vars(module))

    def _holds(self, name: str) -> bool:
        return name in self._files or name in self._folders

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        first = name.partition(".")[0]
        if level or not self._holds(first):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.name}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.name}.{first}"]
