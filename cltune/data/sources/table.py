"""The user's own data as a table, with a row for each example and a column of labels."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.labels import name_of, quoted
from cltune.data.parts import Part, from_parts, warned
from cltune.data.sources.locate import SPLIT_WORDS, entries, split_of
from cltune.errors import DataError, OptionError, suggest
from cltune.options import Fraction, bare
from cltune.spec import Reading
from cltune.support.files import as_text, find_header

MOST_BYTES = 2 * 10**9
_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")
_ROLES = {"task": ("task", "domain", "taskid", "domainid"), "split": ("split", "subset", "usage")}
_ROW_NUMBERS = ("", "id", "index", "rowid", "unnamed:0", "indexlevel0")


def table(
    root: Path,
    label: str = "label",
    ignore: tuple[str, ...] = (),
    test: Fraction | None = None,
    own_tasks: bool | None = None,
    cltune_reading: Reading = Reading(),
) -> Benchmark:
    """A CSV or Parquet table with a column of labels. The other columns are the features."""
    parts: dict[str, Part] = {}
    features: list[str] = []
    warnings: list[str] = []
    for split, path in _files(root).items():
        columns, rows = _read(path, label)
        if not _has_labels(columns, label):
            if split == "train":
                hint = "It is empty." if label in columns else suggest(label, columns)
                raise OptionError("data.label", f"{path} has no labels in a column {label!r}. {hint}")
            warnings.append(f"{path} has no labels, and is left out.")
            continue
        for name in ignore:
            if split == "train" and bare(name) not in map(bare, columns):
                raise OptionError("data.ignore", f"{path} has no column {name!r}. {suggest(name, columns)}")
        y = _take(columns, [label])
        columns = {name: cells for name, cells in columns.items() if bare(name) not in map(bare, ignore)}
        task, splits = (_take(columns, names) for names in _ROLES.values())
        if numbering := [name for name in columns if bare(name) in _ROW_NUMBERS]:
            warnings.append(f"Not used in {path}, as row numbers: {quoted(numbering)}.")
        own = {bare(name): name for name in columns if name not in numbering}
        features = features or list(own)
        if not own or set(own) != set(features):
            raise DataError(
                f"{path} needs the same feature columns as the training data: "
                f"{quoted(sorted(set(own) ^ set(features)))}."
            )
        x = np.stack([_numbers(columns[own[name]], own[name], rows, path) for name in features], axis=1)
        labels = _texts(y, label, rows, path)
        tasks = None if task is None or own_tasks is False else _texts(task, "task", rows, path)
        whole = Part(x, labels, str(path), f"the column {label!r} of {path}", tasks)
        for name, part in (
            {split: whole} if splits is None else _divided(whole, _texts(splits, "split", rows, path), rows)
        ).items():
            if parts.setdefault(name, part) is not part:
                raise DataError(
                    f"both {parts[name].x_name} and {part.x_name} are {name} data. Keep one of them."
                )
    if "train" not in parts:
        raise DataError(f"{root} has no training rows.")
    ordered = [parts[split] for split in SPLIT_WORDS if split in parts]
    held = ordered.pop() if ordered[1:] else None
    return warned(from_parts(ordered, held, test, str(root), cltune_reading), warnings)


def _files(root: Path) -> dict[str, Path]:
    """Each split's file. Beside train.csv, they are those that differ from it only in that word."""
    if not root.exists():
        raise DataError(f"there is no file {root}.")
    if root.is_file() and split_of(root.stem) != "train":
        return {"train": root}
    found: dict[str, Path] = {}
    for path in entries(root if root.is_dir() else root.parent):
        split = split_of(path.stem) if path.suffix.lower() in _SUFFIXES or path == root else None
        belongs = root.is_dir() or _without_split(path) == _without_split(root)
        if split and belongs and found.setdefault(split, path) != path:
            raise DataError(f"both {found[split]} and {path} look like {split} data. Keep one of them.")
    if "train" not in found:
        raise DataError(f"{root} has no table such as train.csv. Give the path of the file itself.")
    return {split: found[split] for split in SPLIT_WORDS if split in found}


def _without_split(path: Path) -> list[str]:
    return [word for word in re.findall(r"[a-z]+|\d+", path.name.lower()) if not split_of(word)]


def _read(path: Path, label: str) -> tuple[dict[str, Any], np.ndarray]:
    """The columns without their empty rows, and the number of each row in the file."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    if path.stat().st_size > MOST_BYTES:
        raise DataError(
            f"{path} is larger than the limit of {MOST_BYTES:,} bytes. Save the features as .npy files."
        )
    try:
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            shape = pq.read_metadata(io.BytesIO(content))
            if shape.num_rows * shape.num_columns > MOST_BYTES:
                raise DataError(f"{path} has more than the limit of {MOST_BYTES:,} cells.")
            found, first = pq.read_table(io.BytesIO(content)), 1
        else:
            found, first = _csv(as_text(content), label, path)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"cannot read {path}: {str(error).partition(chr(10))[0][:300]}.") from None
    names = [name.strip() for name in found.column_names]
    used = [at for at, name in enumerate(names) if name or found[at].null_count < len(found)]
    if twice := [name for name, count in Counter(bare(names[at]) for at in used).items() if count > 1]:
        raise DataError(f"{path} has two columns called {twice[0]!r}.")
    filled = sum((pc.is_valid(found[at]).to_numpy() for at in used), np.zeros(len(found), int))
    found = found.filter(pa.array(filled > 0))
    return {names[at]: found[at] for at in used}, first + np.flatnonzero(filled)


def _csv(text: str, label: str, path: Path) -> tuple[Any, int]:
    from pyarrow import csv, string

    if "\ufffd" in text:
        raise DataError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet.")
    header, line, separator = find_header(text, lambda row: bare(label) in map(bare, row))
    body = "".join(islice(io.StringIO(text, newline=""), line, None))
    if not body.strip():
        raise DataError(f"{path} has no rows below a header.")
    as_texts = [name for name in header if bare(name) in (bare(label), *_ROLES["task"], *_ROLES["split"])]
    table = csv.read_csv(
        io.BytesIO(body.encode()),
        csv.ReadOptions(column_names=header, block_size=2**26),
        csv.ParseOptions(
            delimiter=separator,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: (
                "error" if row.actual_columns > 1 else "skip"
            ),  # a remark below the table
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(as_texts, string()),
            null_values=[""],
            strings_can_be_null=True,
            decimal_point="," if separator != "," and re.search(r"\d,\d", body) else ".",
        ),
    )
    return table, line + 1


def _has_labels(columns: dict[str, Any], label: str) -> bool:
    return any(cells.null_count < len(cells) for name, cells in columns.items() if bare(name) == bare(label))


def _take(columns: dict[str, Any], names: Sequence[str]) -> Any:
    found = next((name for wanted in names for name in columns if bare(name) == bare(wanted)), None)
    return None if found is None else columns.pop(found)


def _texts(cells: Any, name: str, rows: np.ndarray, path: Path) -> np.ndarray:
    """A column as text, in which 3 and 3.0 are one label."""
    texts = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", name_of(cell)) for cell in cells.to_pylist()]
    if "" in texts:
        raise DataError(
            f"{path}, row {rows[texts.index('')]}: the {name} is missing. Fill it in, or drop the row."
        )
    return np.array(texts)


def _numbers(cells: Any, name: str, rows: np.ndarray, path: Path) -> np.ndarray:
    import pyarrow as pa

    numeric = any(
        test(cells.type)
        for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    )
    values = cells.cast(pa.float32(), safe=False).to_numpy() if numeric else np.full(len(cells), np.nan)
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
            f"{path}, row {rows[at]}, column {name!r}: {cause}. Mend it, or list the column in data.ignore."
        )
    return values


def _divided(part: Part, splits: np.ndarray, rows: np.ndarray) -> dict[str, Part]:
    meanings = {word: split_of(word) for word in map(str, np.unique(splits))}
    if word := next((word for word, split in meanings.items() if not split), None):
        raise DataError(
            f"{part.x_name}, row {rows[splits == word][0]}: the split {word!r} is not train, val or test."
        )
    parts = {}
    for split in filter(None, set(meanings.values())):
        own = np.isin(splits, [word for word in meanings if meanings[word] == split])
        task = None if part.task is None else part.task[own]
        parts[split] = replace(
            part, x=part.x[own], y=part.y[own], task=task, x_name=f"the {split} rows of {part.x_name}"
        )
    return parts
