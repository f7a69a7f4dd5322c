"""Finds a plug-in by its name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from cltune.errors import CltuneError, OptionError, suggest
from cltune.plugins.guard import describe
from cltune.plugins.private_modules import installed_module, private_module
from cltune.plugins.sources import Sources, digest_of, installed_sources, texts_of, with_imports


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

    def imported(self) -> ModuleType:
        if not self.module:
            return private_module(self.sources)
        module, texts = installed_module(self.module)
        if texts != texts_of(self.sources):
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
