"""Imports exactly the text that a plug-in holds."""

import builtins
import importlib.util
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from cltune.plugins.source_code import Sources, digest_of, installed_sources, texts_of


@cache
def installed_module(name: str) -> tuple[ModuleType, list[str]]:
    """The module with its text at the time, as Python will not import it again after an edit."""
    return importlib.import_module(name), texts_of(installed_sources(name))


@cache
def private_module(sources: Sources) -> ModuleType:
    package = _PrivatePackage(sources)
    if not (earlier := [name for name in list(sys.modules) if name.partition(".")[0] == package.name]):
        sys.meta_path.insert(0, package)
    for name in earlier:
        del sys.modules[name]
    return importlib.import_module(f"{package.name}.{_PrivatePackage.MAIN}")


class _PrivatePackage:
    """Imports a plug-in and its neighbours from their texts, under a name that depends on those texts.

    So no two plug-ins share a neighbour by accident, and an edit takes effect within one process.
    """

    MAIN = "__plugin__"

    def __init__(self, sources: Sources) -> None:
        self.name = f"cltune_plugin_{digest_of(sources)[:16]}"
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
