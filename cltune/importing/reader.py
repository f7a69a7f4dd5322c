"""Reads CSV, Parquet or Mammoth's log into a table whose index is the row's number as the user sees it."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from cltune.errors import CltuneError
from cltune.importing import mammoth
from cltune.importing.cells import cleaned, plain_text
from cltune.importing.literals import dictionary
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
    if mammoth.is_log(content):
        return mammoth.read_log(as_text(content), path)
    if content.startswith(b"PAR1"):
        try:
            shape = pyarrow.parquet.read_metadata(path)
            _check_size(shape.num_rows, shape.num_columns)
            return numbered(pd.read_parquet(path))
        except (pyarrow.ArrowException, OSError) as error:
            raise CltuneError(f"is a damaged Parquet file: {str(error).partition(chr(10))[0]}") from None
    table, first = read_csv(content, is_header, is_text=lambda name: True)
    _check_size(*table.shape)
    # Column by column, as older versions of pyarrow fail on a table with two of one name.
    frame = pd.concat([column.to_pandas() for column in table.columns], axis=1, keys=table.column_names)
    return frame.set_axis(range(first, first + len(table)))


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its rows numbered from 1. A named index holds columns too."""
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return frame.set_axis(range(1, len(frame) + 1))


def cleaned_table(frame: pd.DataFrame) -> pd.DataFrame:
    """One value in each cell and one name for each column, without empty rows and remarks."""
    _check_size(*frame.shape)
    cells: dict[str, list[object]] = {}
    for name, column in frame.items():
        # Optuna can name columns on two levels.
        name = plain_text("_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name))
        if name in cells:
            raise CltuneError(f"has two columns called {name!r}. Rename or remove one.")
        # An export through Weights & Biases' API has whole dictionaries in these.
        if name in ("config", "summary") and None not in (held := list(map(dictionary, map(str, column)))):
            flat = pd.json_normalize([{name: own} for own in held], sep="/")
            cells |= {key: list(map(cleaned, values)) for key, values in flat.items()}
        elif name:
            cells[name] = list(map(cleaned, column.tolist()))
    table = pd.DataFrame(cells, frame.index, dtype=object)
    return table[table.notna().sum(axis=1) > 1]


def _check_size(rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS or rows * columns > 50 * MOST_ROWS:
        raise CltuneError(
            f"passes the limit of {MOST_ROWS:,} rows, {MOST_COLUMNS:,} columns or {50 * MOST_ROWS:,} cells."
        )
