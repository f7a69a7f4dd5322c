"""Notes the files that the user's code opens by itself, which no setting names."""

import json
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from cltune.plugins.startup import sitecustomize

Opened = set[tuple[str, str]]  # each "read", "list" or "write", with a path
MOST_FILES = 5000

# By a plug-in's digest, as a process imports it only once for all its runs.
opened_by: defaultdict[str, Opened] = defaultdict(set)
_listening = threading.local()


def _file_time() -> int:
    """A time before that of any file written from now on, though files are dated by a coarse clock."""
    return time.time_ns() - 20_000_000


@contextmanager
def listening(*digests: str) -> Iterator[None]:
    """Charges these plug-ins with what this thread opens."""
    if digests:
        _install_hook()
    before = getattr(_listening, "to", ((), 0))
    _listening.to = (*before[0], *digests), before[1] or _file_time()
    try:
        yield
    finally:
        _listening.to = before


@cache
def _install_hook() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        digests, began = getattr(_listening, "to", ((), 0))
        if digests and (heard := sitecustomize.hear(event, arguments, began)):
            for digest in digests:
                opened_by[digest].add(heard)

    sys.addaudithook(note)


@contextmanager
def listening_to_command(environment: dict[str, str], log: Path, opened: Opened) -> Iterator[None]:
    """Has every Python that is started in this environment report to `opened`."""
    paths = filter(None, [str(Path(sitecustomize.__file__).parent), environment.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    environment[sitecustomize.REPORT] = json.dumps([str(log), _file_time()])
    try:
        yield
    finally:
        with suppress(OSError, ValueError), log.open(encoding="ascii") as file:
            opened.update(tuple(json.loads(line)) for line in file)


@contextmanager
def naming(paths: Collection[Path], opened: Opened) -> Iterator[None]:
    """Takes the files and folders that a run is given for inputs, since compiled code reads them unheard."""
    absent, began = [path for path in paths if not os.path.exists(path)], _file_time()  # noqa: PTH110
    try:
        yield
    finally:
        opened.update(("write", str(path)) for path in absent if os.path.exists(path))  # noqa: PTH110
        for path in set(paths).difference(absent):
            if not any(Path(heard).is_relative_to(path) for _, heard in opened):
                with suppress(OSError):
                    opened.update(_as_inputs(path, began))


def _as_inputs(path: Path, began: int) -> Iterable[tuple[str, str]]:
    """Nothing for a folder that has changed, which is for output, or is too large to go through each time."""
    found = [path, *islice(path.rglob("*"), MOST_FILES + 1)]
    if len(found) > MOST_FILES + 1 or any(each.stat().st_mtime_ns > began for each in found):
        return []
    return [("list" if each.is_dir() else "read", str(each)) for each in found]
