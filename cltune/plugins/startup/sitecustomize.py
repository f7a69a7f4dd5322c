"""Hears which files Python code opens. A trainer's command imports it at start-up, and may have no cltune."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The variable that tells a command where to report, and when its run began.
REPORT = "CLTUNE_OPENED"
_LIBRARIES = ("site-packages", "dist-packages", str(Path(os.__file__).parent))


def hear(event: str, arguments: tuple[Any, ...], began: int) -> tuple[str, str] | None:
    """What an audit event does to a path: "read", "list" or "write". began: when the run did, in ns."""
    if event not in ("open", "os.rename", "os.listdir", "os.scandir"):
        return None
    try:
        path = Path(os.fsdecode(arguments[1 if event == "os.rename" else 0])).absolute()
        if any(part in str(path) for part in _LIBRARIES):
            return None
        if event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return "write", str(path)
        if event != "open":
            return "list", str(path)
        # Source that is read for a traceback is no input. Nor is what the run has made, as torch.save does.
        quoted = sys._getframe(2).f_globals.get("__name__") == "tokenize"
        return None if quoted or path.stat().st_mtime_ns > began else ("read", str(path))
    except (TypeError, ValueError, OSError):  # a descriptor, or no such file
        return None


def _reporter(log: str, began: int) -> Callable[[str, tuple[Any, ...]], None]:
    told: set[tuple[str, str]] = set()

    def report(event: str, arguments: tuple[Any, ...]) -> None:
        if (heard := hear(event, arguments, began)) and heard[1] != log and heard not in told:
            told.add(heard)
            with contextlib.suppress(OSError), Path(log).open("a", encoding="ascii") as file:
                file.write(json.dumps(heard) + "\n")

    return report


if __name__ == "sitecustomize":
    if REPORT in os.environ:
        sys.addaudithook(_reporter(*json.loads(os.environ[REPORT])))
    # This module has hidden any other of its name, which must still run.
    sys.path.remove(str(Path(__file__).parent))
    _this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = _this
