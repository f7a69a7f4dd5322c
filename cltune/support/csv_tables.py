"""Reads a CSV file as people save it, for data tables and for imports.

It uses Arrow and not pandas, which training does without.
"""

import contextlib
import csv
import io
import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from cltune.errors import CltuneError
from cltune.support.files import as_text

_TITLE_ROWS, _HEADER_WITHIN = 50, 2_000_000
_FORMATS = "A table must be a CSV or Parquet file."


def read_csv(
    content: bytes, is_header: Callable[[list[str]], bool], is_text: Callable[[str], bool], pad: bool
) -> tuple[Any, int]:
    """The Arrow table below the header, and the number of its first row in the file.

    Empty cells are null. So are remarks and repeats of the header, which keeps the later rows' numbers.
    is_text: whether a column stays text. The others become numbers if they can.
    pad: whether a row may leave off its last cells.
    """
    import pyarrow as pa
    import pyarrow.csv

    try:
        text = as_text(content)
    except CltuneError as error:
        raise CltuneError(f"{error} {_FORMATS}") from None
    if not text or text.isspace():
        raise CltuneError("is empty.")
    header, separator, start = _find_header(text, is_header)
    body, first = text[start:], len(text[:start].splitlines()) + 1
    reading = pa.csv.ReadOptions(column_names=header, block_size=2**26)
    parsing = pa.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, newlines_in_values=True)
    converting = pa.csv.ConvertOptions(
        column_types=dict.fromkeys(filter(is_text, header), pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        decimal_point="," if separator != "," and re.search(r"\d,\d", body) else ".",
    )

    def parsed(rows: str) -> Any:
        return pa.csv.read_csv(io.BytesIO(rows.encode() or b"\n"), reading, parsing, converting)

    if not _may_mislead_arrow(body, header):
        with contextlib.suppress(pa.ArrowInvalid):  # its answer to uneven rows
            return parsed(body), first
    try:
        return parsed(_tidied(body, header, separator, first, pad)), first
    except (csv.Error, pa.ArrowInvalid) as error:
        raise CltuneError(f"{str(error)[:300]}. {_FORMATS}") from None


def _find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[list[str], str, int]:
    """The header, the separator that gives such a header, and where in the text it ends.

    Neither pandas nor Arrow finds one under a title. With none in sight the widest row stands in, so that a
    message can list its names.
    """
    tops = []
    for separator in ",;\t|":
        lines = io.StringIO(text[:_HEADER_WITHIN], newline="")
        with contextlib.suppress(csv.Error):  # the wrong separator makes one field of a long line
            for row in islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _TITLE_ROWS):
                rank = len(row) > 1 and is_header(row), sum(map(bool, row)), -lines.tell()
                tops.append((rank, row, separator))
    (found, width, end), header, separator = max(tops, key=lambda top: top[0], default=((0, 0, 0), [], ""))
    if not width or (not found and text.startswith(("{", "[", "<"))):
        raise CltuneError(f"has no header. {_FORMATS}")
    return header, separator, -end


def _may_mislead_arrow(body: str, header: list[str]) -> bool:
    """Arrow takes a quote after a space, an unclosed quote and a repeated header for a cell's content."""
    return ' "' in body or body.count('"') % 2 == 1 or all(name in body for name in header)


def _tidied(body: str, header: list[str], separator: str, first: int, pad: bool) -> str:
    """The same rows in the form that Arrow reads. This takes several times as long as Arrow does."""
    tidy, width = io.StringIO(), len(header)
    writer = csv.writer(tidy, delimiter=separator)
    rows = csv.reader(io.StringIO(f"{body}\n\n", newline=""), delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(rows, first):
        if not any(row) or len(row) == 1 < width or row == header:
            writer.writerow([])
        elif any(cell.strip() for cell in row[width:]) or (len(row) < width and not pad):
            raise CltuneError(
                f"row {number} has {len(row)} cells, but the header has {width}. Look for a missing cell, "
                f"an unclosed quote, or a cell that holds {separator!r} and has no quotes."
            )
        else:
            writer.writerow(row[:width] + [""] * (width - len(row)))
    if row:  # the empty line that was added is then part of a cell
        raise CltuneError(f"row {number} opens a quote that is never closed.")
    return tidy.getvalue()
