"""Locks that end with their holder: a file lock beside SQLite, an advisory lock in PostgreSQL."""

import contextlib
import errno
import getpass
import hashlib
import os
import socket
import time
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, func, select, text
from sqlalchemy.exc import DBAPIError

from cltune.errors import OptionError

# The server would otherwise keep the lock of a machine that lost power for two hours.
_KEEPALIVES = {"tcp_keepalives_idle": "30", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3"}


def this_process() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return f"process {os.getpid()} of {user} on {socket.gethostname()}"


class LockFile:
    def __init__(self, database: Path, name: str) -> None:
        hashed = hashlib.sha256(f"{database.name}/{name}".encode()).hexdigest()[:16]
        self._owner = database.parent / "locks" / f"{hashed}.owner"
        # A marker file in place of a real lock would outlive a holder that is killed.
        self._lock = FileLock(self._owner.with_suffix(".lock"), fallback_to_soft=False)

    def acquire(self, seconds: float) -> bool:
        if self._lock.is_locked:
            return True
        try:
            self._lock.acquire(seconds)
        except Timeout:
            return False
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise OptionError(
                "--storage",
                f"{self._owner.parents[1]} is on a disk without locks. Use a local one or PostgreSQL.",
            ) from None
        self._owner.write_text(this_process(), encoding="utf-8")
        return True

    def release(self) -> None:
        self._lock.release(force=True)

    def holder(self) -> str | None:
        if not self._owner.exists():
            return None
        try:
            with self._lock.acquire(0):
                return None
        except Timeout:
            return self._owner.read_text(encoding="utf-8") or "another process"
        except OSError:  # a read-only copy, which nobody can be running
            return None


class AdvisoryLock:
    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self._id = int.from_bytes(hashlib.sha256(f"cltune/{name}".encode()).digest()[:8]) >> 1
        self._connection: Connection | None = None

    def acquire(self, seconds: float) -> bool:
        """Also takes a lock again that was lost with its connection."""
        if self._connection:
            with contextlib.suppress(DBAPIError):
                self._connection.execute(text("SELECT 1"))
                return True
            self.release()
        connection = self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        deadline = time.monotonic() + seconds
        try:
            for name, value in (_KEEPALIVES | {"application_name": this_process()}).items():
                connection.execute(select(func.set_config(name, value, False)))
            while not connection.execute(text("SELECT pg_try_advisory_lock(:id)"), {"id": self._id}).scalar():
                if time.monotonic() > deadline:
                    self.release()
                    return False
                time.sleep(0.05)
        except BaseException:
            self.release()
            raise
        return True

    def release(self) -> None:
        if self._connection:
            self._connection.invalidate()  # a connection that went back to the pool would keep the lock
            self._connection.close()
            self._connection = None

    def holder(self) -> str | None:
        query = text(
            "SELECT coalesce(nullif(application_name, ''), 'another process') "
            "FROM pg_locks JOIN pg_stat_activity USING (pid) "
            "WHERE locktype = 'advisory' AND granted AND datname = current_database() "
            "AND ((classid::bigint << 32) | objid::bigint) = :id"
        )
        with self._engine.connect() as connection:
            return connection.execute(query, {"id": self._id}).scalar()


Lock = LockFile | AdvisoryLock
