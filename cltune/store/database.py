"""The connection: set-up, locks, and what to do when the database fails."""

import logging
import math
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, create_engine, select
from sqlalchemy.exc import DBAPIError, InterfaceError, NoSuchModuleError, OperationalError

from cltune.errors import CltuneError
from cltune.store import schema
from cltune.store.corrections import retraining_notes, set_aside_faulty_runs
from cltune.store.location import Location
from cltune.store.locks import AdvisoryLock, Lock, LockFile
from cltune.store.sqlite_files import connect_read_only, is_read_only, network_file_system
from cltune.support.notices import notice

_RECONNECT_SECONDS = 300
_SQLITE = {"timeout": 60}
# With keepalives, a server that vanishes without a word is missed after a minute instead of hours.
_POSTGRESQL = {
    "connect_timeout": 10,
    "client_encoding": "utf8",
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
Result = TypeVar("Result")


class NoStorageError(CltuneError):
    """Nothing has been stored at this location yet."""


class Database:
    """create: it is opened for writing. private: no other process knows of it, so it needs no lock or log."""

    def __init__(self, location: Location, create: bool, private: bool = False) -> None:
        self.location, self._private = location, private
        self._held: dict[str, Lock] = {}
        self._reached = False
        self.outdated = False  # it is read as it is, in an earlier format
        self.unreachable = False  # it went away, and waiting did not bring it back
        self.has_log = False  # it is opened for writing, with a write-ahead log of SQLite's
        file = location.sqlite_file
        if file and not create and not file.exists():
            raise NoStorageError(f"{location}: there is no such database. Run a study, or give --storage.")
        self.read_only = bool(file and is_read_only(file))
        if self.read_only and create:
            raise CltuneError(
                f"{location}: it is read-only. To change a copy, make one: "
                f"cltune merge {shlex.quote(str(file))} --storage DIR"
            )
        try:
            self.engine = create_engine(location.url, **self.engine_options)
        except (ImportError, NoSuchModuleError):
            raise CltuneError(
                'PostgreSQL needs its driver: pip install ".[postgres]" in cltune\'s folder.'
            ) from None
        try:
            self.attempt(lambda: self._set_up(create))
        except BaseException:
            self.close()
            raise
        self._reached = True

    @property
    def engine_options(self) -> dict[str, Any]:
        if file := self.location.sqlite_file:
            return (
                {"creator": partial(connect_read_only, file)} if self.read_only else {"connect_args": _SQLITE}
            )
        return {"connect_args": dict(_POSTGRESQL), "pool_pre_ping": True}

    def close(self) -> None:
        self.engine.dispose()

    def transact(self, work: Callable[[Connection], Result]) -> Result:
        def in_transaction() -> Result:
            with self.engine.begin() as connection:
                return work(connection)

        return self.attempt(in_transaction)

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Waits for a server that has gone away, so `work` must be safe to repeat."""
        deadline = math.inf
        while True:
            try:
                self._keep_lock()
                return work()
            except Exception as error:
                if (cause := _storage_cause(error)) is None:
                    raise
                reason = self._reason(cause)
                if not self._reached:
                    raise CltuneError(f"{self.location}: {reason}.") from None
                self.unreachable = time.monotonic() > deadline
                if self.unreachable or not self._is_outage(cause):
                    raise CltuneError(
                        f"{self.location}: {reason}. "
                        "What was stored is safe: mend this and run the same command again."
                    ) from None
                if deadline == math.inf:
                    logging.getLogger("cltune").warning("Lost the database (%s). Waiting for it.", reason)
                    deadline = time.monotonic() + _RECONNECT_SECONDS
            time.sleep(0.5)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Processes that create tables at the same moment would crash each other."""
        if self._private or self.read_only:
            yield
            return
        lock = self._lock("set-up")
        try:
            if not lock.acquire(120):
                raise CltuneError(f"{self.location}: {lock.holder()} has been setting it up for minutes.")
            yield
        finally:
            lock.release()

    @contextmanager
    def coordinating(self, study: str) -> Iterator[None]:
        if self._private or study in self._held:
            yield
            return
        self._held[study] = self._lock(f"study {study}")
        try:
            self.attempt(lambda: None)
            yield
        finally:
            self._held.pop(study).release()

    def coordinator(self, study: str) -> str | None:
        return self.attempt(self._lock(f"study {study}").holder)

    def _keep_lock(self) -> None:
        for study, lock in self._held.items():
            if not lock.acquire(1):
                raise CltuneError(
                    f"The study {study!r} is being run by {lock.holder() or 'another process'}."
                )

    def _lock(self, name: str) -> Lock:
        file = self.location.sqlite_file
        return LockFile(file, name) if file else AdvisoryLock(self.engine, name)

    def _reason(self, cause: BaseException) -> str:
        text = self.location.without_password(str(getattr(cause, "orig", cause)))
        reason = text.strip().split("\n")[0].rstrip(".")
        return f"{reason} (is the disk or a quota full?)" if reason == "disk I/O error" else reason

    def _is_outage(self, cause: BaseException) -> bool:
        state = getattr(getattr(cause, "orig", None), "sqlstate", None) or "08"
        dropped = isinstance(cause, OperationalError | InterfaceError) and state.startswith(("08", "57P"))
        return dropped and not self.location.sqlite_file

    def _set_up(self, create: bool) -> None:
        file = self.location.sqlite_file
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
        with self.engine.connect() as connection:
            try:
                version = schema.stored_version(connection)
            except CltuneError as error:
                raise CltuneError(f"{self.location}: {error}") from None
            journal = self._journal(file) if create and file else None
            self.has_log = journal == "wal"
            if journal and journal == connection.exec_driver_sql("PRAGMA journal_mode").scalar():
                journal = None
        if version is None and not create:
            raise NoStorageError(f"{self.location}: it holds no cltune study.")
        self.outdated = version != schema.VERSION
        if journal or (self.outdated if create else schema.steps_from(version)):
            with self.setting_up(), self.engine.connect() as connection:
                if journal:
                    connection.exec_driver_sql(f"PRAGMA journal_mode={journal}")
                self._upgrade(connection)
            self.outdated = False

    def _upgrade(self, connection: Connection) -> None:
        faults = {}
        if schema.upgrade(connection):
            # An earlier cltune would go on storing runs with its faults, after they were looked for.
            for study in connection.execute(select(schema.studies.c.name).distinct()).scalars().all():
                if holder := self.coordinator(study):
                    raise CltuneError(
                        f"{self.location}: {holder} is running the study {study!r} with an earlier cltune. "
                        "The storage can be upgraded once that has ended."
                    )
            faults = set_aside_faulty_runs(connection, self.location)
        connection.commit()
        for note in retraining_notes(faults):
            logging.getLogger("cltune").warning(note)

    def _journal(self, file: Path) -> str:
        """Without a write-ahead log one reader, such as the dashboard, blocks every write.

        But the log's index is shared memory, and two machines that open it can corrupt the database.
        """
        if self._private:
            return "delete"
        if kind := network_file_system(file):
            notice(
                f"{file} is on a network file system ({kind}), so it gets no write-ahead log. Writing is "
                "slower, and is safe from two machines only if that system's locks work. A local disk or "
                "PostgreSQL is better."
            )
        return "delete" if kind else "wal"


def _storage_cause(error: BaseException | None) -> BaseException | None:
    """Optuna wraps database errors in its own, with a misleading text."""
    while error and not isinstance(error, CltuneError):
        if isinstance(error, DBAPIError | OSError):
            return error
        error = error.__cause__
    return None
