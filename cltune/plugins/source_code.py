"""The source text that makes up a plug-in, and so goes into a run's key."""

import ast
import hashlib
import importlib.util
import os
import sys
import sysconfig
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import BuiltinImporter, FrozenImporter
from pathlib import Path

Sources = tuple[tuple[str, str], ...]
LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), Path(__file__).parents[1])
)


def digest_of(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:32]


def texts_of(sources: Sources) -> list[str]:
    return [text for _, text in sources]


def read_source(path: Path) -> str:
    with tokenize.open(path) as file:  # as Python reads it: no BOM, one kind of line end
        return file.read()


def with_imports(path: Path, root: Path, package: str | None, seen: set[Path]) -> Iterator[tuple[str, str]]:
    """The files under `root` that `path` imports, only those of `package` if given, and then itself."""
    seen.add(path)
    text = read_source(path)
    for parts in _imported_names(ast.parse(text, str(path)), path.parent.relative_to(root).parts):
        if parts[0] == package if package else _may_be_a_neighbour(parts[0]):
            for length in range(1, len(parts) + 1):
                stem = root.joinpath(*parts[:length])
                for file in (stem / "__init__.py", stem.with_suffix(".py")):
                    if file not in seen and file.is_file():
                        yield from with_imports(file, root, package, seen)
    yield str(path), text


def _may_be_a_neighbour(name: str) -> bool:
    """A script's folder comes before Python's library, but not before what is built into Python."""
    return name != "cltune" and not (BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name))


def _imported_names(tree: ast.AST, package: tuple[str, ...]) -> Iterator[list[str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*start, *module, alias.name] for alias in node.names)


def installed_sources(name: str) -> Sources:
    """A module's texts. A library's version stands for its rest, and a package in development is followed."""
    found = importlib.util.find_spec(name) if name else None
    if found is None or not found.origin:
        return ()
    path, package = Path(found.origin), name.partition(".")[0]
    if path.suffix == ".py" and not found.origin.startswith(LIBRARIES):
        root = path.parents[name.count(".") + (path.stem == "__init__")]
        return tuple(with_imports(path, root, package, set()))
    version = getattr(importlib.import_module(package), "__version__", "")
    return (package, str(version)), (str(path), read_source(path) if path.suffix == ".py" else "")


@lru_cache
def imported_packages(sources: Sources) -> set[str]:
    """The packages that the texts import, outside Python's own library."""
    names = set()
    for path, text in sources:
        with suppress(SyntaxError, ValueError):  # an outside trainer's script may be for another Python
            tree = ast.parse(text if path.lower().endswith(".py") else "")
            names |= {parts[0] for parts in _imported_names(tree, ())}
    return names - sys.stdlib_module_names
