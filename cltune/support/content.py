"""Hashes of what files hold."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any


def by_content(value: Any) -> Any:
    """A setting with each file in it replaced by a hash of its content."""
    if isinstance(value, tuple):
        return [by_content(item) for item in value]
    if not isinstance(value, Path):
        return value
    if not value.is_file():
        return str(value)
    status = value.stat()
    return file_digest(value, (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


@lru_cache
def file_digest(path: Path, stamp: tuple[int, ...]) -> str:
    """stamp: spares reading a file for each key of a study. Each start forgets what it saw before."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
