"""Reading text, and writing a file so that a reader sees all of it or none."""

import contextlib
import uuid
from collections.abc import Iterable
from pathlib import Path

from cltune.errors import CltuneError


def as_text(content: bytes) -> str:
    """UTF-8, with or without a byte-order mark. The caller puts the file's name before the error."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CltuneError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(paths: Iterable[Path]) -> None:
    """Removes what killed writers of these files left behind."""
    wanted = set(paths)
    for folder in {path.parent for path in wanted}:
        for partial in folder.glob("*.partial*"):  # with SQLite's journal of one
            if folder / partial.name.rsplit(".", 2)[0] in wanted:
                with contextlib.suppress(OSError):
                    partial.unlink()
