"""Turns a table's cells into labels, numbers, arrays and pictures, or names the first that is none."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cltune.data.labels import name_of
from cltune.data.sources.images import Embedded
from cltune.data.sources.tables.sheet import Sheet
from cltune.errors import DataError


def kind_of(kind: Any) -> str:
    """What a column of this Arrow type holds: "arrays", "numbers", or "images" as bytes or {bytes, path}."""
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return "arrays"
    wraps_bytes = types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return "images" if wraps_bytes or types.is_binary(kind) or types.is_large_binary(kind) else "numbers"


def texts(sheet: Sheet, cells: Sequence[Any], role: str) -> np.ndarray:
    """A column as text, in which 3 and 3.0 are one label."""
    found = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", name_of(cell)) for cell in cells]
    if "" in found:
        row = sheet.rows[found.index("")]
        raise DataError(f"{sheet.path}, row {row}: the {role} is missing. Fill it in, or drop the row.")
    return np.array(found, str)


def is_text(kind: Any) -> bool:
    from pyarrow import types

    return types.is_string(kind := getattr(kind, "value_type", kind)) or types.is_large_string(kind)


def prose(sheets: Sequence[Sheet], name: str) -> Iterator[str]:
    """A column of texts, without the space around them and with one kind of line break."""
    for sheet in sheets:
        for cell, row in zip(sheet.column(sheet.find(name) or name), sheet.rows, strict=True):
            if not isinstance(cell, str) or not cell.strip():
                raise DataError(f"{sheet.path}, row {row}, column {name!r}: holds no text. Drop the row.")
            yield "\n".join(unicodedata.normalize("NFC", cell).strip().splitlines())


def numbers(sheet: Sheet, names: Sequence[str]) -> Iterator[np.ndarray]:
    """Pieces of (rows, columns)."""
    for columns, rows in sheet.batches([sheet.find(name) or name for name in names]):
        yield np.stack(
            [_numbers(c, name, rows, sheet) for c, name in zip(columns, names, strict=True)], axis=1
        )


def arrays(sheets: Sequence[Sheet], name: str) -> Iterator[np.ndarray]:
    """Pieces of a column of lists, nested or not."""
    import pyarrow.compute as pc

    shape: list[int] = []  # of the first example, and so of all
    for sheet in sheets:
        for (cells,), rows in sheet.batches([sheet.find(name) or name]):
            count, depth = len(rows), 0
            while kind_of(cells.type) == "arrays":
                cells = getattr(cells, "storage", cells)
                lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
                if depth == len(shape):
                    shape.append(int(lengths[0]))
                if (wrong := np.flatnonzero((lengths != shape[depth]) | (lengths == 0))).size:
                    length = lengths[wrong[0]]
                    cause = (
                        f"has {length} values, where the first row has {shape[depth]}"
                        if length
                        else "is empty"
                    )
                    raise DataError(
                        f"{sheet.path}, row {rows[wrong[0]]}, column {name!r}: {cause}. All examples must "
                        "have one length."
                    )
                cells, rows, depth = cells.flatten(), rows.repeat(shape[depth]), depth + 1
            yield _numbers(cells, name, rows, sheet).reshape(count, *shape[:depth])


def pictures(sheets: Sequence[Sheet], name: str) -> Iterator[Embedded]:
    for sheet in sheets:
        for (cells,), rows in sheet.batches([sheet.find(name) or name]):
            for cell, row in zip(cells.to_pylist(), rows, strict=True):
                if not (content := cell["bytes"] if isinstance(cell, dict) else cell):
                    raise DataError(
                        f"{sheet.path}, row {row}, column {name!r}: holds no image's bytes. Embed them, or "
                        'read image files with data.name = "folders".'
                    )
                yield Embedded(content, f"in row {row} of {sheet.path}")


def _numbers(cells: Any, name: str, rows: np.ndarray, sheet: Sheet) -> np.ndarray:
    import pyarrow as pa

    numeric = any(
        test(cells.type)
        for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    )
    values = (
        cells.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        if numeric
        else np.full(len(cells), np.nan)
    )
    if not (finite := np.isfinite(values)).all():
        listed = cells.to_pylist()
        wrong = (
            at
            for at in np.flatnonzero(~finite)
            if numeric or not re.fullmatch(r"[-+\d.eE ]+", str(listed[at]))
        )
        at = next(wrong, 0)
        cause = "is empty" if listed[at] is None else f"{str(listed[at])[:40]!r} is not a finite number"
        raise DataError(
            f"{sheet.path}, row {rows[at]}, column {name!r}: {cause}. Mend it, or list the column in "
            "data.ignore. A column of text is named as data.text."
        )
    return values
