"""Finds a plug-in by its name."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from cltune.errors import CltuneError, OptionError, suggest
from cltune.plugins.guard import describe
from cltune.plugins.opened import Opened, listening, opened_by
from cltune.plugins.private_modules import installed_module, private_module
from cltune.plugins.source_code import (
    LIBRARIES,
    Sources,
    digest_of,
    imported_packages,
    installed_sources,
    texts_of,
    with_imports,
)
from cltune.support.content import file_digest


@dataclass(frozen=True)
class Plugin:
    """The user's code as text, so a worker elsewhere runs the very code that the run key names.

    sources: (path, text) of the neighbouring files that it imports, and last of the file itself.
    module: set for an installed module, which workers import themselves.
    keyed_as: the digest under which the same code was first stored, with other comments or formatting.
    """

    attribute: str
    sources: Sources
    module: str | None = None
    keyed_as: str | None = None

    @cached_property
    def digest(self) -> str:
        return digest_of([self.attribute, *texts_of(self.sources)])

    @property
    def identity(self) -> str:
        """What stands for it in a run's key."""
        return self.keyed_as or self.digest

    def load(self) -> Callable[..., Any]:
        return getattr(self.imported(), self.attribute)

    def opened(self) -> Opened:
        """What it has opened in this process. A module of the user's counts whoever imported it first."""
        packages = imported_packages(self.sources)
        modules = (module for name, module in list(sys.modules.items()) if name.partition(".")[0] in packages)
        files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
        own = {("read", file) for file in files if isinstance(file, str) and not file.startswith(LIBRARIES)}
        return opened_by[self.digest] | own

    def imported(self) -> ModuleType:
        with listening(self.digest):
            if not self.module:
                return private_module(self.sources)
            module, texts = installed_module(self.module)
        if texts != texts_of(self.sources):
            raise CltuneError(
                f"this process has imported another version of {self.module} than the study's. "
                "Restart Python, and install the same version on every worker."
            )
        return module


def forget_plugins() -> None:
    """Has them imported again, since the files that they read may have changed."""
    private_module.cache_clear()
    file_digest.cache_clear()
    opened_by.clear()


def find_plugin(reference: str, folder: Path, key: str) -> Plugin:
    location, _, attribute = (part.strip() for part in reference.rpartition(":"))
    try:
        if location.lower().endswith(".py"):
            path = (folder / Path(location).expanduser()).resolve()
            if not path.is_file():
                raise OptionError(key, f"there is no file {path}.")
            plugin = Plugin(attribute, tuple(with_imports(path, path.parent, None, set())))
        elif sources := installed_sources(location):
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
