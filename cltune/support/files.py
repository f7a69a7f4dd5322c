"""Reading text, and writing a file so that a reader sees all of it or none."""

import contextlib
import csv
import io
import json
import uuid
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

_TITLE_ROWS, _HEADER_WITHIN = 50, 2_000_000


def as_text(content: bytes) -> str:
    """The text of UTF-8 or UTF-16, with or without a byte-order mark. A byte of neither becomes U+FFFD."""
    return content.decode(json.detect_encoding(content), errors="replace")


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[list[str], int, str]:
    """A CSV file's header, the number of its last line, and the separator that gives such a header.

    With none in sight the widest row stands in, so that a message can list its names.
    """
    tops = []
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text[:_HEADER_WITHIN], newline=""), delimiter=separator, skipinitialspace=True
        )
        with contextlib.suppress(csv.Error):  # the wrong separator makes one field of a long line
            for row in islice(reader, _TITLE_ROWS):
                tops.append(
                    (len(row) > 1 and is_header(row), sum(map(bool, row)), -reader.line_num, row, separator)
                )
    _, _, line, row, separator = max(tops, key=lambda top: top[:3], default=(False, 0, 0, [], ","))
    return row, -line, separator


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
