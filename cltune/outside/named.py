"""The paths that a run's settings name."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cltune.outside.command import filled
from cltune.spec import OutsideSpec, RunSpec


def named_paths(spec: RunSpec) -> set[Path]:
    """Whether they exist or not. Any text for another trainer may be one, but never its whole folder."""
    if not isinstance(spec, OutsideSpec):
        parts = (part for part in (spec.method, spec.weighting, spec.model) if part.plugin)
        return {value for part in parts for _, value in part.options if isinstance(value, Path)}
    trainer, options = spec.trainer, dict(spec.trainer.options)
    arguments = filled(trainer.command or (), options | {"seed": spec.seed, "order": spec.order})
    values = [*options.values(), *(argument.rpartition("=")[2] for argument in arguments[1:])]
    return {path for path in paths_in(values, trainer.folder) if not trainer.folder.is_relative_to(path)}


def keyed_paths(spec: RunSpec) -> set[Path]:
    """The files whose content is in its key."""
    pairs = [pair for part in (spec.method, spec.weighting, spec.model) for pair in part.options]
    paths = {Path(path) for plugin in spec.plugins for path, _ in plugin.sources}
    if isinstance(spec, OutsideSpec):
        pairs += spec.trainer.options
        paths |= {path for path, _ in spec.trainer.files}
    return paths | {value for _, value in pairs if isinstance(value, Path)}


def paths_in(values: Iterable[Any], folder: Path) -> Iterator[Path]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from paths_in(value, folder)
        elif isinstance(value, str | Path) and "\0" not in str(value):
            # Unlike Path's, these functions do not raise for text that cannot be a path.
            yield Path(os.path.realpath(folder / os.path.expanduser(value)))  # noqa: PTH111
