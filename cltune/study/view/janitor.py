"""A small process that outlives a killed coordinator, so that no trial is shown as running for ever."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator

from cltune.workers.worker import APART


@contextlib.contextmanager
def watched(url: str, study: str) -> Iterator[None]:
    """The address goes through a pipe, as it may hold a password."""
    command = [
        sys.executable,
        "-P",
        "-c",
        f"import sys; sys.path = {sys.path!r}; from {__name__} import main; main()",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **APART) as process:
        assert process.stdin
        try:
            process.stdin.write(json.dumps([url, study]).encode())
            process.stdin.flush()
            yield
        finally:
            process.kill()


def main() -> None:
    with contextlib.suppress(Exception):  # the next start, or `cltune dashboard`, will see to it
        url, study = json.loads(sys.stdin.read())  # which returns when the coordinator is gone

        from cltune.store.database import Database
        from cltune.store.location import Location
        from cltune.store.optuna_tables import stop_running_trials

        database = Database(Location.of(url), create=False)
        if not database.coordinator(study):
            stop_running_trials(database, study)
        database.close()
