"""Reading text, and writing a file so that a reader sees all of it or none."""

import contextlib
import json
import uuid
from collections.abc import Iterable
from pathlib import Path


def as_text(content: bytes) -> str:
    """From UTF-8 or UTF-16, with or without a byte-order mark. A byte that is neither becomes U+FFFD."""
    return content.decode(json.detect_encoding(content), errors="replace")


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
        for partial in folder.glob("*.partial"):
            if folder / partial.name.rsplit(".", 2)[0] in wanted:
                with contextlib.suppress(OSError):
                    partial.unlink()
