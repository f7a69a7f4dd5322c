"""The user's own data as a table, with a row for each example and a column of labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from cltune.data.benchmark import Benchmark, Stored
from cltune.data.division import Wishes, not_for_testing
from cltune.data.groups import group_names
from cltune.data.labels import name_of, quoted
from cltune.data.own_tasks import SharedTest
from cltune.data.parts import Part, from_parts, rows_of, warned
from cltune.data.resize import resized
from cltune.data.sources.images import load_images
from cltune.data.sources.locate import SPLIT_WORDS, split_of
from cltune.data.sources.tables import cells
from cltune.data.sources.tables.shards import table_files
from cltune.data.sources.tables.sheet import Sheet
from cltune.data.spill import collect, take
from cltune.errors import DataError, OptionError, suggest
from cltune.options import Count, Fraction, Side, bare
from cltune.spec import InputOptions, digest

_TASK, _SPLIT = ("task", "domain", "taskid", "domainid"), ("split", "subset", "usage")
_ROW_NUMBERS = ("", "id", "index", "rowid", "unnamed:0", "indexlevel0")
_TOKENS = 128
_MOST_TEXTS = 2**24  # their positions are held as float32
Roles = dict[str, tuple[str, ...]]  # the names that a column of tasks, splits or groups may have


def table(
    root: Path,
    label: str = "label",
    ignore: tuple[str, ...] = (),
    test: Fraction | None = None,
    own_tasks: bool | None = None,
    input_options: InputOptions = InputOptions(),
    size: Side | None = None,
    shared_test: SharedTest = None,
    text: str | None = None,
    tokens: Count | None = None,
) -> Benchmark:
    """A CSV or Parquet table with a column of labels, and features, arrays, images or text in the others."""
    warnings: list[str] = []
    named = input_options.groups
    roles = {"task": _TASK, "split": _SPLIT, "group": tuple(map(bare, group_names(named)))}
    splits = _labelled(root, label, roles | {"text": (bare(text),) if text else ()}, warnings)
    sheets = list(chain(*splits.values()))
    for name in ignore:
        _require(sheets[0], name, "data.ignore")
    if isinstance(named, str):
        _require(sheets[0], named, "data.groups")
        ignore = tuple(name for name in ignore if bare(name) != bare(named))
    taken = [label, *ignore]
    text = _text_column(sheets, text, taken)
    if tokens and not text:
        raise OptionError("data.tokens", "would be ignored: the table has no text. Name that as data.text.")
    columns = _input_columns(sheets, taken, roles, text, warnings)
    parts = _parts(splits, taken, roles, root)
    wishes = Wishes(str(root), input_options, test, shared_test, own_tasks)
    kind, stored = "text" if text else cells.kind_of(sheets[0].types[columns[0]]), None
    if text:
        x, texts = _texts(sheets, text, input_options)
        wishes = replace(wishes, input_options=replace(input_options, scale=1))
    elif kind == "numbers":
        x = collect(piece for sheet in sheets for piece in cells.numbers(sheet, columns))
    elif kind == "arrays":
        x = collect(cells.arrays(sheets, columns[0]))
    else:
        x, stored = _images(sheets, columns[0], size, parts, wishes)
        # Decoded images have had their scale.
        wishes = replace(
            wishes, input_options=replace(input_options, scale=255 if x.dtype == np.uint8 else 1)
        )
    data = from_parts([replace(part, x=take(x, part.x)) for part in parts], wishes)
    data = replace(data, classes=_named(data.classes, sheets[0], label), stored=stored or data.stored)
    if text:
        content = digest([[texts[int(at)] for at in own[:, 0]] for own in (data.x_train, data.x_test)])
        data = replace(data, texts=texts, tokens=tokens or _TOKENS, digest=content, stored=None)
    return resized(warned(replace(data, tabular=kind == "numbers"), warnings), size)


def _require(sheet: Sheet, column: str, key: str) -> None:
    if not sheet.find(column):
        raise OptionError(key, f"{sheet.path} has no column {column!r}. {suggest(column, sheet.types)}")


def _text_column(sheets: list[Sheet], named: str | None, taken: Sequence[str]) -> str | None:
    """The column that is named, or else one called "text" that holds text."""
    if named:
        for sheet in sheets:
            _require(sheet, named, "data.text")
        if bare(named) in map(bare, taken):
            raise OptionError("data.text", f"{named!r} is also data.label, or in data.ignore.")
        return named
    found = _role_column(sheets[0], ["text"], taken)
    alone = all(cells.kind_of(kind) == "numbers" for kind in sheets[0].types.values())
    return found if found and alone and cells.is_text(sheets[0].types[found]) else None


def _texts(sheets: list[Sheet], column: str, options: InputOptions) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position among the different texts, so that equal ones stay on one side, and those texts."""
    if options.scale or options.raw is not None:
        raise OptionError("data.scale" if options.scale else "data.raw", "is not for text. Remove it.")
    places: dict[str, int] = {}
    x = [[places.setdefault(text, len(places))] for text in cells.prose(sheets, column)]
    if len(places) > _MOST_TEXTS:
        raise DataError(f"{sheets[0].path} has more than the limit of {_MOST_TEXTS:,} texts.")
    return np.array(x, np.float32), tuple(places)


def _parts(splits: dict[str, list[Sheet]], taken: Sequence[str], roles: Roles, root: Path) -> list[Part]:
    """Each split, with the numbers of its rows in place of its inputs. taken: the label's column and more."""
    label, start = taken[0], 0
    parts: dict[str, Part] = {}
    for split, own in splits.items():
        y = np.concatenate([_labels(sheet, label) for sheet in own])
        tasks, marks, groups = (_role(own, role, names, taken) for role, names in roles.items())
        where = f"{own[0].path} and {len(own) - 1} more shard(s)" if own[1:] else str(own[0].path)
        rows = np.arange(start, start := start + len(y))
        whole = Part(rows, y, where, f"the column {label!r} of {where}", tasks, groups, split)
        for part in [whole] if marks is None else _divided(whole, marks, own):
            if (first := parts.setdefault(part.split, part)) is not part:
                raise DataError(
                    f"both {first.x_name} and {part.x_name} are {part.split} data. Keep one of them."
                )
    if "train" not in parts:
        raise DataError(f"{root} has no training rows.")
    return [parts[split] for split in SPLIT_WORDS if split in parts]


def _labelled(root: Path, label: str, roles: Roles, warnings: list[str]) -> dict[str, list[Sheet]]:
    """The files of each split that has labels."""
    splits = {}
    for split, paths in table_files(root, warnings).items():
        sheets = [Sheet(path, label, tuple(chain(*roles.values()))) for path in paths]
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
    """Each row's task, split or group, if a column gives it."""
    found = [(sheet, name) for sheet in sheets if (name := _role_column(sheet, names, taken))]
    if found and len(found) < len(sheets):
        raise DataError(f"{found[0][0].path} has the column {found[0][1]!r}, but another shard has not.")
    return np.concatenate([cells.texts(s, s.column(name), role) for s, name in found]) if found else None


def _input_columns(
    sheets: list[Sheet], named: Sequence[str], roles: Roles, text: str | None, warnings: list[str]
) -> list[str]:
    """Those that hold the examples: one of text, images or arrays, or else all that have no other role."""

    def spare(sheet: Sheet) -> list[str]:
        taken = [*named, *filter(None, [_role_column(sheet, names, named) for names in roles.values()])]
        return [name for name in sheet.types if bare(name) not in map(bare, taken)]

    def inputs(sheet: Sheet) -> dict[str, str]:
        """What each column holds."""
        if text:
            return {name: "text" for name in spare(sheet) if bare(name) == bare(text)}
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


def _images(
    sheets: list[Sheet], column: str, size: int | None, parts: list[Part], wishes: Wishes
) -> tuple[np.ndarray, Stored]:
    """The images of all files in a row, and how they came."""
    if wishes.input_options.raw:
        raise OptionError("data.raw", "is for arrays, and these are image files. Remove it.")
    deciding = np.zeros(sum(len(sheet.rows) for sheet in sheets), bool)
    deciding[np.concatenate([part.x for part in parts])] = not_for_testing(rows_of(parts), wishes)
    source, pictures = (str(sheets[0].path), column), partial(cells.pictures, sheets, column)
    x, _, stored = load_images(pictures, deciding, size, source, wishes.input_options.scale)
    return x, stored


def _divided(part: Part, marks: np.ndarray, sheets: list[Sheet]) -> Iterator[Part]:
    """The rows of each split that a column marks."""
    meanings = {word: split_of(word) for word in map(str, np.unique(marks))}
    if word := next((word for word, split in meanings.items() if not split), None):
        row = np.concatenate([sheet.rows for sheet in sheets])[marks == word][0]
        raise DataError(f"{part.x_name}, row {row}: the split {word!r} is not train, val or test.")
    for split in filter(None, set(meanings.values())):
        own = np.flatnonzero(np.isin(marks, [word for word in meanings if meanings[word] == split]))
        task, group = (None if given is None else given[own] for given in (part.task, part.group))
        yield Part(
            part.x[own], part.y[own], f"the {split} rows of {part.x_name}", part.y_name, task, group, split
        )
