"""Notes what a study is run from, so that its numbers can be traced later."""

import os
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from cltune import __version__
from cltune.config.definition import Study
from cltune.plugins.plugin import Plugin
from cltune.plugins.source_code import imported_packages
from cltune.store.location import Location
from cltune.store.rows import Origin

# Those that can change a number. The others only store or draw it.
_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "scipy", "scikit-learn", "pillow", "optuna")


def origin_of(study: Study, location: Location) -> Origin:
    begun = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    places = str(study.folder), way_to(study.folder, location)
    libraries, reads = library_versions(study.code.values()), tuple(study.inputs.found.values())
    return Origin(study.file.path.name, *places, study.code, libraries, begun, reads)


def way_to(folder: Path, location: Location) -> str:
    with suppress(ValueError):  # there is none between two drives
        return Path(os.path.relpath(folder, location.files)).as_posix()
    return str(folder)


def library_versions(code: Iterable[Plugin]) -> dict[str, str]:
    """Also of what the plug-ins have imported."""
    versions = {"cltune": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    for name in sorted({name for plugin in code for name in imported_packages(plugin.sources)}):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions.setdefault(name, str(version))
    return versions
