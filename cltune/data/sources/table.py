"""The user's own data as a table, with a row for each example and a column of labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from cltune.data.benchmark import Benchmark, Stored
from cltune.data.labels import name_of, quoted
from cltune.data.own_tasks import SharedTest
from cltune.data.parts import Part, from_parts, warned
from cltune.data.resize import resized
from cltune.data.sources.images import load_images
from cltune.data.sources.locate import SPLIT_WORDS, split_of
from cltune.data.sources.tables import cells
from cltune.data.sources.tables.files import table_files
from cltune.data.sources.tables.sheet import Sheet
from cltune.data.spill import collect, take
from cltune.errors import DataError, OptionError, suggest
from cltune.options import Fraction, Side, bare
from cltune.spec import Reading

_TASK, _SPLIT = ("task", "domain", "taskid", "domainid"), ("split", "subset", "usage")
_ROW_NUMBERS = ("", "id", "index", "rowid", "unnamed:0", "indexlevel0")


def table(
    root: Path,
    label: str = "label",
    ignore: tuple[str, ...] = (),
    test: Fraction | None = None,
    own_tasks: bool | None = None,
    cltune_reading: Reading = Reading(),
    size: Side | None = None,
    shared_test: SharedTest = None,
) -> Benchmark:
    """A CSV or Parquet table with a column of labels, and features, arrays or images in the others."""
    warnings: list[str] = []
    splits = _labelled(root, label, warnings)
    sheets = list(chain(*splits.values()))
    for name in ignore:
        if not sheets[0].find(name):
            hint = suggest(name, sheets[0].types)
            raise OptionError("data.ignore", f"{sheets[0].path} has no column {name!r}. {hint}")
    columns = _input_columns(sheets, label, ignore, warnings)
    x, stored = _inputs(sheets, columns, size, cltune_reading)
    starts = accumulate((sum(len(sheet.rows) for sheet in own) for own in splits.values()), initial=0)
    parts: dict[str, Part] = {}
    for (split, own), start in zip(splits.items(), starts, strict=False):
        y = np.concatenate([_labels(sheet, label) for sheet in own])
        tasks = None if own_tasks is False else _role(own, "task", _TASK, [label, *ignore])
        where = f"{own[0].path} and {len(own) - 1} more shard(s)" if own[1:] else str(own[0].path)
        whole = Part(x[start : start + len(y)], y, where, f"the column {label!r} of {where}", tasks)
        marks = _role(own, "split", _SPLIT, [label, *ignore])
        for name, part in ({split: whole} if marks is None else _divided(whole, marks, own)).items():
            if parts.setdefault(name, part) is not part:
                raise DataError(
                    f"both {parts[name].x_name} and {part.x_name} are {name} data. Keep one of them."
                )
    if "train" not in parts:
        raise DataError(f"{root} has no training rows.")
    ordered = [parts[split] for split in SPLIT_WORDS if split in parts]
    held = ordered.pop() if ordered[1:] else None
    # Decoded images have had their scale.
    reading = Reading(255 if x.dtype == np.uint8 else 1) if stored else cltune_reading
    data = from_parts(ordered, held, test, str(root), reading, shared_test)
    data = replace(data, classes=_named(data.classes, sheets[0], label), stored=stored or data.stored)
    return resized(warned(data, warnings), size)


def _labelled(root: Path, label: str, warnings: list[str]) -> dict[str, list[Sheet]]:
    """The files of each split that has labels."""
    splits = {}
    for split, paths in table_files(root, warnings).items():
        sheets = [Sheet(path, label, (*_TASK, *_SPLIT)) for path in paths]
        if any(cell is not None for sheet in sheets for cell in _label_cells(sheet, label)):
            splits[split] = [sheet for sheet in sheets if len(sheet.rows)]
        elif split == "train":
            hint = "It is empty." if sheets[0].find(label) else suggest(label, sheets[0].types)
            raise OptionError("data.label", f"{paths[0]} has no labels in a column {label!r}. {hint}")
        else:
            warnings.append(f"{paths[0]} has no labels, and is left out.")
    return splits


def _label_cells(sheet: Sheet, label: str) -> list[object]:
    if not (name := sheet.find(label)):
        return [None] * len(sheet.rows)
    if sheet.class_names(name):  # `datasets` writes −1 for an example without a label
        return [None if cell == -1 else cell for cell in sheet.column(name)]
    return sheet.column(name)


def _labels(sheet: Sheet, label: str) -> np.ndarray:
    return cells.texts(sheet, _label_cells(sheet, label), label)


def _named(classes: tuple[str, ...], sheet: Sheet, label: str) -> tuple[str, ...]:
    """The classes under the names that the file gives their numbers, if those tell them apart."""
    names = {str(at): name_of(name) for at, name in enumerate(sheet.class_names(sheet.find(label) or label))}
    named = tuple(names.get(number, "") for number in classes)
    return named if all(named) and len(set(named)) == len(classes) else classes


def _role_column(sheet: Sheet, names: Sequence[str], taken: Sequence[str]) -> str | None:
    return sheet.find(*(name for name in names if name not in map(bare, taken)))


def _role(sheets: list[Sheet], role: str, names: Sequence[str], taken: Sequence[str]) -> np.ndarray | None:
    """Each row's task or split, if a column gives it."""
    found = [(sheet, name) for sheet in sheets if (name := _role_column(sheet, names, taken))]
    if found and len(found) < len(sheets):
        raise DataError(f"{found[0][0].path} has the column {found[0][1]!r}, but another shard has not.")
    return np.concatenate([cells.texts(s, s.column(name), role) for s, name in found]) if found else None


def _input_columns(sheets: list[Sheet], label: str, ignore: Sequence[str], warnings: list[str]) -> list[str]:
    """Those that hold the examples: one of images or arrays, or else all that have no other role."""

    def spare(sheet: Sheet) -> list[str]:
        taken = [label, *ignore]
        taken += filter(None, [_role_column(sheet, names, taken) for names in (_TASK, _SPLIT)])
        return [name for name in sheet.types if bare(name) not in map(bare, taken)]

    def inputs(sheet: Sheet) -> dict[str, str]:
        """What each column holds."""
        kinds = {name: cells.kind_of(sheet.types[name]) for name in spare(sheet)}
        whole = {name: kind for name, kind in kinds.items() if kind != "numbers"}
        if len(whole) > 1:
            raise OptionError(
                "data.ignore",
                f"{sheet.path} has examples in each of {quoted(list(whole))}. List all but one.",
            )
        return whole or {name: kind for name, kind in kinds.items() if bare(name) not in _ROW_NUMBERS}

    first = inputs(sheets[0])
    for sheet in sheets:
        ours, theirs = (
            {(bare(name), kind) for name, kind in found.items()} for found in (first, inputs(sheet))
        )
        if not theirs or ours != theirs:
            differing = quoted(sorted({name for name, _ in ours ^ theirs}))
            raise DataError(f"{sheet.path} needs the same feature columns as the training data: {differing}.")
    if unused := [name for name in spare(sheets[0]) if name not in first]:
        why = "as row numbers" if "numbers" in first.values() else f"beside {quoted(list(first))}"
        warnings.append(f"Not used in {sheets[0].path}, {why}: {quoted(unused)}.")
    return list(first)


def _inputs(
    sheets: list[Sheet], columns: list[str], size: int | None, reading: Reading
) -> tuple[np.ndarray, Stored | None]:
    """The examples of all files in a row and, if they are images, how those came."""
    kind = cells.kind_of(sheets[0].types[columns[0]])
    if kind == "numbers":
        return collect(piece for sheet in sheets for piece in cells.numbers(sheet, columns)), None
    if kind == "arrays":
        return collect(cells.arrays(sheets, columns[0])), None
    if reading.raw:
        raise OptionError("data.raw", "is for arrays, and these are image files. Remove it.")
    count, files = sum(len(sheet.rows) for sheet in sheets), [sheet.path for sheet in sheets]
    source = (str(files[0]), columns[0])
    x, _, stored = load_images(
        lambda: cells.pictures(sheets, columns[0]), count, files, size, source, reading.scale
    )
    return x, stored


def _divided(part: Part, marks: np.ndarray, sheets: list[Sheet]) -> dict[str, Part]:
    """The rows of each split that a column marks."""
    meanings = {word: split_of(word) for word in map(str, np.unique(marks))}
    if word := next((word for word, split in meanings.items() if not split), None):
        row = np.concatenate([sheet.rows for sheet in sheets])[marks == word][0]
        raise DataError(f"{part.x_name}, row {row}: the split {word!r} is not train, val or test.")
    parts = {}
    for split in filter(None, set(meanings.values())):
        own = np.flatnonzero(np.isin(marks, [word for word in meanings if meanings[word] == split]))
        task, name = None if part.task is None else part.task[own], f"the {split} rows of {part.x_name}"
        parts[split] = replace(part, x=take(part.x, own), y=part.y[own], task=task, x_name=name)
    return parts
