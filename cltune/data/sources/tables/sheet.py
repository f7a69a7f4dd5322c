"""Reads one CSV or Parquet file. Parquet is read a few rows at a time, so its size does not matter."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cltune.data.sources.formats import refuse_other_source
from cltune.errors import CltuneError, DataError
from cltune.options import bare
from cltune.support.csv_tables import read_csv

MOST_BYTES = MOST_CELLS = 2 * 10**9
_BYTES_AT_ONCE = 2**23


class Sheet:
    """A file's named columns without its empty rows. types: by column, Arrow's.

    texts: the bare names of further columns that, like `label`, a CSV file holds as text.
    """

    def __init__(self, path: Path, label: str, texts: Collection[str]) -> None:
        import pyarrow.parquet as pq

        self.path, self._label, self._whole, self._first = path, label, None, 1
        with self._reading(), path.open("rb") as file:
            refuse_other_source(path, "table")
            if file.read(4) == b"PAR1":
                self._schema, shape = pq.read_schema(path), pq.read_metadata(path)
                if shape.num_rows * shape.num_columns > MOST_CELLS:
                    raise DataError(f"{path} has more than the limit of {MOST_CELLS:,} cells.")
            elif path.stat().st_size > MOST_BYTES:
                raise DataError(
                    f"{path} is larger than the limit of {MOST_BYTES:,} bytes. Save it as Parquet."
                )
            else:
                self._whole, self._first = _csv(path, label, texts)
                self._schema = self._whole.schema
        names = [name.strip() for name in self._schema.names]
        if twice := [name for name, count in Counter(map(bare, names)).items() if count > 1]:
            raise DataError(f"{path} has two columns called {twice[0]!r}.")
        self._spelling = dict(zip(names, self._schema.names, strict=True))
        self._by_bare = {bare(name): name for name in names}
        self.types = dict(zip(names, self._schema.types, strict=True))

    def find(self, *names: str) -> str | None:
        """The column with the earliest of these names, however it is spelt."""
        return next((self._by_bare[bare(name)] for name in names if bare(name) in self._by_bare), None)

    @cached_property
    def rows(self) -> np.ndarray:
        """The number of each row in the file."""
        return self._first + np.flatnonzero(self._filled)

    def batches(self, names: Sequence[str]) -> Iterator[tuple[list[Any], np.ndarray]]:
        """These columns and the numbers of their rows, piece by piece."""
        import pyarrow as pa

        start = 0
        for batch in self._pieces(names):
            filled = self._filled[start : start + len(batch)]
            if filled.any():
                kept = batch if filled.all() else batch.filter(pa.array(filled))
                yield kept.columns, self._first + start + np.flatnonzero(filled)
            start += len(batch)

    def column(self, name: str) -> list[Any]:
        return [cell for (cells,), _ in self.batches([name]) for cell in cells.to_pylist()]

    def class_names(self, name: str) -> list[str]:
        """What Hugging Face's `datasets` calls the labels 0, 1, 2, … of a column, if it wrote the file."""
        with suppress(KeyError, TypeError, ValueError):
            features = json.loads(self._schema.metadata[b"huggingface"])["info"]["features"]
            return [str(word) for word in features[self._spelling[name]]["names"]]
        return []

    @cached_property
    def _filled(self) -> np.ndarray:
        """Whether each row holds anything. Mostly the labels settle that, and no image need be read."""

        def filled(names: Sequence[str]) -> np.ndarray:
            valid = (
                [c.is_valid().to_numpy(zero_copy_only=False) for c in b.columns] for b in self._pieces(names)
            )
            return np.concatenate([np.zeros(0, bool), *(np.any(columns, axis=0) for columns in valid)])

        label = self.find(self._label)
        return labelled if label and (labelled := filled([label])).all() else filled(list(self.types))

    def _pieces(self, names: Sequence[str]) -> Iterator[Any]:
        import pyarrow.parquet as pq

        own = [self._spelling[name] for name in names]
        if self._whole is not None:
            yield from self._whole.select(own).to_batches(max(1, _BYTES_AT_ONCE // (8 * len(own))))
            return
        with self._reading(), pq.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                facts = file.metadata.row_group(group)
                values = sum(facts.column(at).num_values for at in range(facts.num_columns))
                count = _BYTES_AT_ONCE * facts.num_rows // max(facts.total_byte_size, 8 * values, 1)
                for batch in file.iter_batches(max(1, count), [group], own, use_threads=False):
                    yield batch.select(own)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"cannot read {self.path}: {str(error).partition(chr(10))[0][:300]}.") from None


def _csv(path: Path, label: str, texts: Collection[str]) -> tuple[Any, int]:
    """The table without the columns that have neither a name nor a cell, and the number of its first row."""
    try:
        table, first = read_csv(
            path.read_bytes(),
            is_header=lambda row: bare(label) in map(bare, row),
            is_text=lambda name: bare(name) in (bare(label), *texts),
        )
    except CltuneError as error:
        raise DataError(f"{path}: {error}") from None
    filled = [column.null_count < len(column) for column in table.columns]
    if not any(filled):
        raise DataError(f"{path} has no rows below a header.")
    used = [at for at, name in enumerate(table.column_names) if name.strip() or filled[at]]
    return table.select(used), first
