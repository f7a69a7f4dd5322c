"""Reads CSV, Parquet or Mammoth's log into a table whose index is the row's number as the user sees it."""

import io
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from cltune.errors import CltuneError
from cltune.importing import mammoth
from cltune.support.csv_tables import read_csv
from cltune.support.files import as_text

MOST_BYTES = 500_000_000
MOST_ROWS = 500_000
MOST_COLUMNS = 1000


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> pd.DataFrame:
    """A file's table. The separator is the one that gives a header, which need not be the first row."""
    if not path.is_file():
        raise CltuneError("there is no such file.")
    if path.stat().st_size > MOST_BYTES:
        raise CltuneError(f"is larger than the limit of {MOST_BYTES:,} bytes.")
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return _parquet(content)
    if mammoth.is_log(content):
        return mammoth.read_log(as_text(content), path)
    table, first = read_csv(content, is_header, is_text=lambda name: True, pad=True)
    check_size(*table.shape)
    cells = {at: column.to_pylist() for at, column in enumerate(table.columns)}  # names may repeat
    frame = pd.DataFrame(cells, range(first, first + len(table)), dtype=object)
    return frame.set_axis(table.column_names, axis=1)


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
