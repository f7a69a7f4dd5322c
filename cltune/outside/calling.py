"""Calls another trainer once. This changes the whole process, so it is only for cltune's own workers."""

import contextlib
import json
import os
import platform
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cltune import __version__
from cltune.errors import CltuneError
from cltune.outside.command import filled
from cltune.outside.returned import EXPECTED, checked_results
from cltune.plugins.opened import Opened, listening, listening_to_command
from cltune.plugins.private_modules import private_module
from cltune.results.records import RunRecord
from cltune.spec import OutsideSpec
from cltune.support.content import by_content

_MOST_RESULT_BYTES = 20_000_000
_TAIL_BYTES, _TAIL_LINES = 8000, 30
_imported: set[str] = set()


def run_outside(spec: OutsideSpec, log: Path, device: str, opened: Opened) -> RunRecord:
    """opened: takes the files that a command opens."""
    environment = {"trainer": "outside", "cltune": __version__, "python": platform.python_version()}
    log.parent.mkdir(parents=True, exist_ok=True)
    try:
        _check_files(spec)
        with _output_to(log), contextlib.chdir(spec.trainer.folder):
            start = time.perf_counter()
            os.environ["CLTUNE_DEVICE"] = device
            returned = _call_function(spec) if spec.trainer.function else _run_command(spec, device, opened)
        seconds = time.perf_counter() - start
        _check_files(spec)
        results = checked_results(returned, spec.split.tasks if spec.has_data else None)
    except CltuneError as error:
        return RunRecord.of(spec, "failed", environment=environment, error=with_output(log, str(error)))
    results["reported"].setdefault("seconds", seconds)
    return RunRecord.of(spec, environment=environment, **results)


def import_libraries(spec: OutsideSpec) -> None:
    """Imports a function's libraries once for each worker, so that its first run is not charged for them."""
    if (function := spec.trainer.function) and function.plugin and function.plugin.digest not in _imported:
        _imported.add(function.plugin.digest)
        with (
            contextlib.suppress(Exception, SystemExit),
            _output_to(Path(os.devnull)),
            contextlib.chdir(spec.trainer.folder),
        ):
            function.plugin.load()
        private_module.cache_clear()


def with_output(log: Path, cause: str) -> str:
    """The end of a run's log and then the cause, as in a traceback."""
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        if lines := file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]:
            return "\n".join([f"The end of {log}:", *(f"  {line}" for line in lines), cause])
    return cause


def ending(status: int) -> str:
    """How a process ended, in words."""
    with contextlib.suppress(ValueError):
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def _check_files(spec: OutsideSpec) -> None:
    for path, content in spec.trainer.files:
        if by_content(path) != content:
            raise CltuneError(
                f"{path} has changed since the study started. Start the study again. If it is the trainer "
                "that writes this file, delete it first: a named file that exists counts as an input."
            )


def _call_function(spec: OutsideSpec) -> Any:
    assert spec.trainer.function
    options = {name: _listed(value) for name, value in spec.trainer.options}
    try:
        _seed_globals(spec.seed)
        function = spec.trainer.function.factory
        _seed_globals(spec.seed)  # again, since the import may have drawn numbers
        with listening(*(plugin.digest for plugin in spec.plugins)):
            return function(seed=spec.seed, order=_listed(spec.order), **options)
    except (Exception, SystemExit) as error:
        traceback.print_exception(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        raise CltuneError(traceback.format_exception_only(error)[-1].strip().split("\n")[0]) from None
    finally:
        private_module.cache_clear()  # so that no run meets the globals of another


def _seed_globals(seed: int) -> None:
    """Seeds the global generators. A trainer that forgets one would depend on the runs before it."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _listed(value: Any) -> Any:
    return [_listed(item) for item in value] if isinstance(value, tuple) else value


def _run_command(spec: OutsideSpec, device: str, opened: Opened) -> Any:
    with tempfile.TemporaryDirectory(prefix="cltune-", ignore_cleanup_errors=True) as folder:
        result = Path(folder, "result.json")
        own = {
            "seed": spec.seed,
            "order": spec.order,
            "result": result,
            "python": sys.executable,
            "device": device,
        }
        arguments = filled(spec.trainer.command or (), dict(spec.trainer.options) | own)
        # The worker's own path is for finding cltune, and would shadow another environment's packages.
        environment = os.environ | {
            "CLTUNE_RESULT": str(result),
            "PYTHONPATH": os.environ.get("CLTUNE_PYTHONPATH", ""),
        }
        try:
            with listening_to_command(environment, Path(folder, "opened"), opened):
                status = subprocess.call(arguments, stdin=subprocess.DEVNULL, env=environment)
        except (OSError, ValueError) as error:
            raise CltuneError(f"{arguments[0]} cannot be started: {error}.") from None
        if status:
            raise CltuneError(f"The command {ending(status)}.")
        if not result.is_file():
            raise CltuneError(
                "The command wrote no result. Give it the path {result} as an argument, or let it read "
                f"$CLTUNE_RESULT. {EXPECTED.replace('Return', 'Write, as JSON,')}"
            )
        if result.stat().st_size > _MOST_RESULT_BYTES:
            raise CltuneError(
                f"The command's result is larger than the limit of {_MOST_RESULT_BYTES:,} bytes."
            )
        try:
            return json.loads(result.read_bytes())
        except (ValueError, RecursionError) as error:
            raise CltuneError(f"The command's result is not JSON: {error}.") from None


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Sends all output to a log. It goes by descriptor, to catch compiled code and child processes too."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    streams = sys.stdout, sys.stderr
    with log.open("wb") as file:
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        sys.stderr.flush()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
