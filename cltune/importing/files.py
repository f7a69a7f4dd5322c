"""Reads CSV, Parquet or Mammoth's log into a table whose index is the row's number as the user sees it."""

import csv
import io
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing import mammoth
from cltune.support.files import as_text, find_header

MOST_BYTES = 500_000_000
MOST_ROWS = 500_000
MOST_COLUMNS = 1000
# The formats that are not read, each by how its files start.
_BINARY = {
    "a workbook or an archive": rb"PK\x03\x04|\xd0\xcf|\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "a pickle, which could run code and is never opened": rb"\x80[\x02-\x05]",
    "an SQLite database": rb"SQLite format 3",
    "an HDF5 file": rb"\x89HDF",
    "a NumPy file": rb"\x93NUMPY",
    "an Arrow or Feather file": rb"ARROW1|FEA1",
    "a MATLAB file": rb"MATLAB \d",
    "a PDF file": rb"%PDF",
    "a log of Weights & Biases": rb":W&B",
    "a TensorBoard log": rb"(?s).{12,40}brain\.Event",
}
_TEXT = {
    "a log of PyCIL": r"\d{4}-\d\d-\d\d [\d:,]+ \[\w+\.py\] => ",
    "JSON": r'\{\s*["}]|\[\s*[{[]',
    "printed Python dictionaries": r"\{'",
    "HTML or XML": r"(?i)<(\?xml|!doctype|html|table)",
    "LaTeX": r"\\(begin|documentclass|toprule)",
    "a Markdown table": r"\|.*\n\|[ :]*--",
}
_SUFFIXES = {
    ".log": "a log",
    ".out": "a log",
    ".yaml": "YAML",
    ".yml": "YAML",
    ".toml": "TOML",
    ".py": "Python",
}


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> pd.DataFrame:
    """A file's table. The separator is the one that gives a header, which need not be the first row."""
    if not path.is_file():
        raise CltuneError("there is no such file.")
    if path.stat().st_size > MOST_BYTES:
        raise CltuneError(f"is larger than the limit of {MOST_BYTES:,} bytes.")
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return _parquet(content)
    if name := next((name for name, start in _BINARY.items() if re.match(start, content)), None):
        raise _not_read(name)
    text = as_text(content)
    if mammoth.is_log(text):
        return mammoth.read_log(text, path)
    if name := next((name for name, start in _TEXT.items() if re.match(start, text[:5000].lstrip())), None):
        raise _not_read(name)
    if (name := _SUFFIXES.get(path.suffix.lower())) and not is_header(find_header(text, is_header)[0]):
        raise _not_read(name)
    if (bad := text.find("\ufffd")) >= 0:
        raise CltuneError(f"line {text.count(chr(10), 0, bad) + 1} is not UTF-8. Save the file as CSV UTF-8.")
    try:
        return _csv(text, is_header)
    except csv.Error as error:
        raise CltuneError(f"is not a CSV file: {error}.") from None


def _not_read(name: str) -> CltuneError:
    return CltuneError(f"is {name}. Save the results as a CSV or Parquet table, with a row for each run.")


def check_size(rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS or rows * columns > 50 * MOST_ROWS:
        raise CltuneError(
            f"passes the limit of {MOST_ROWS:,} rows, {MOST_COLUMNS:,} columns or {50 * MOST_ROWS:,} cells."
        )


def _parquet(content: bytes) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        shape = pyarrow.parquet.read_metadata(io.BytesIO(content))
        check_size(shape.num_rows, shape.num_columns)
        return numbered(pd.read_parquet(io.BytesIO(content)))
    except (pyarrow.ArrowException, OSError) as error:
        raise CltuneError(f"is a damaged Parquet file: {str(error).partition(chr(10))[0]}") from None


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its rows numbered from 1. A named index holds columns too."""
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return frame.set_axis(range(1, len(frame) + 1))


def _csv(text: str, is_header: Callable[[list[str]], bool]) -> pd.DataFrame:
    header, start, separator = find_header(text, is_header)
    if not any(cell.strip() for cell in header):
        raise CltuneError("is empty.")
    cells, lines = {}, islice(io.StringIO(text, newline=""), start, None)
    for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), start + 1):
        if any(cell.strip() for cell in row[len(header) :]):
            raise CltuneError(
                f"row {number} has {len(row)} cells, but the header has {len(header)}. "
                f"A cell that holds {separator!r} needs quotes."
            )
        if row != header:  # as where two files were joined
            cells[number] = row[: len(header)] + [""] * (len(header) - len(row))
        check_size(len(cells), len(header))
    return pd.DataFrame(list(cells.values()), index=list(cells), columns=header, dtype=object)
