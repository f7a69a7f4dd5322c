"""What an SQLite file's place allows: a folder that cannot be written, or a network drive."""

import os
import re
import sqlite3
from pathlib import Path

import psutil

_NETWORK = re.compile(r"nfs|cifs|smb|lustre|gpfs|beegfs|ceph|gluster|sshfs|panfs|wekafs|^afs$|^9p$", re.I)


def is_read_only(file: Path) -> bool:
    return file.exists() and not all(os.access(path, os.W_OK) for path in (file, file.parent))


def connect_read_only(file: Path) -> sqlite3.Connection:
    """A write-ahead log needs an index file, which SQLite would otherwise try to create beside it."""
    logged, indexed = (file.with_name(file.name + end).exists() for end in ("-wal", "-shm"))
    if logged and not indexed:  # a copy made after a kill: with no locks, the index is kept in memory
        options = "mode=ro&vfs=" + ("win32-none" if os.name == "nt" else "unix-none")
    else:
        options = "mode=ro" if logged or not _uses_a_log(file) else "immutable=1"
    connection = sqlite3.connect(f"{file.as_uri()}?{options}", timeout=60, uri=True, check_same_thread=False)
    if logged and not indexed:
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
    return connection


def _uses_a_log(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(20)[18:] == b"\2\2"  # the format versions in SQLite's header


def network_file_system(file: Path) -> str | None:
    """Its kind, if the file is on one."""
    if file.drive.startswith("\\\\"):
        return "a Windows share"
    mounts = [mount for mount in psutil.disk_partitions(all=True) if file.is_relative_to(mount.mountpoint)]
    # Of two mounts at one place, the later hides the earlier.
    own = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return own.fstype if own and (_NETWORK.search(own.fstype) or "remote" in own.opts.split(",")) else None
