"""Finds the files of each split of a table, which may be in shards as on the Hugging Face hub."""

import re
from pathlib import Path

from cltune.data.labels import quoted
from cltune.data.sources.formats import SUFFIXES, refuse_other_source
from cltune.data.sources.locate import SPLIT_WORDS, entries, split_of
from cltune.errors import DataError

_SHARD = re.compile(r"[-_](\d+)[-_]of[-_](\d+)(-[0-9a-f]+)?(?=\.\w+$)")
_NUMBERED = re.compile(r"\d+|part[-_]\d.*")


def table_files(root: Path, warnings: list[str]) -> dict[str, list[Path]]:
    """Each split's files. Beside train.csv, they are those that differ from it only in that word."""
    if not root.exists():
        raise DataError(f"there is no file {root}.")
    if root.is_dir():
        return _by_split(_tables(_holder(root)), warnings)
    tables = _tables(root.parent)
    siblings = [path for path in tables.get(_whole(root), []) if path != root]
    if split_of(root.parent.name) and _NUMBERED.fullmatch(root.stem):
        siblings = [path for path in _tables_in(root.parent) if path != root]
    if siblings:
        folder = root.parent if _SHARD.search(root.name) else root.parent.parent
        raise DataError(
            f"{root} is one shard of several, beside {quoted([path.name for path in siblings])}. "
            f"Give the folder, {folder}, to read them all."
        )
    if split_of(_whole(root).stem) != "train":
        return {"train": _complete([root])}
    tables[_whole(root)] = [root]
    alike = {
        name: files for name, files in tables.items() if _other_words(name) == _other_words(_whole(root))
    }
    return _by_split(alike, [])


def _holder(root: Path) -> Path:
    """The folder with the training table: `root`, or one inside it such as the hub's data/."""

    def has_training(folder: Path) -> bool:
        return any(split_of(name.stem) == "train" for name in _tables(folder))

    if has_training(root):
        return root
    inside = [path for path in entries(root) if path.is_dir() and has_training(path)]
    if inside[1:]:
        raise DataError(
            f"{root} has a data set in each of {quoted([p.name for p in inside])}. Give one of them."
        )
    if not inside:
        for path in entries(root):
            if path.is_file() and split_of(path.stem):
                refuse_other_source(path, "table")
        raise DataError(f"{root} has no table such as train.csv or train.parquet. Give the file's own path.")
    return inside[0]


def _tables(folder: Path) -> dict[Path, list[Path]]:
    """The files of each table, under the name that it would have as one file, or under its folder's."""
    tables: dict[Path, list[Path]] = {}
    for path in _tables_in(folder):
        tables.setdefault(_whole(path), []).append(path)
    for path in entries(folder):
        shards = _tables_in(path) if split_of(path.name) else []
        if shards and all(_NUMBERED.fullmatch(shard.stem) or _SHARD.search(shard.name) for shard in shards):
            tables[path] = shards
    return tables


def _tables_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() in SUFFIXES["table"] and path.is_file()]


def _by_split(tables: dict[Path, list[Path]], warnings: list[str]) -> dict[str, list[Path]]:
    found: dict[str, Path] = {}
    for name, files in tables.items():
        if not (split := split_of(name.stem)):
            warnings.append(f"{quoted(files)} is in no split, and is left out.")
        elif found.setdefault(split, name) != name:
            raise DataError(
                f"both {tables[found[split]][0]} and {files[0]} look like {split} data. Keep one of them."
            )
    return {split: _complete(tables[found[split]]) for split in SPLIT_WORDS if split in found}


def _complete(files: list[Path]) -> list[Path]:
    """The same files, once it is clear that they are all the shards which their names announce."""
    shards = [match for path in files if (match := _SHARD.search(path.name))]
    totals, numbers = {int(shard[2]) for shard in shards}, {int(shard[1]) for shard in shards}
    if shards and not totals == {len(numbers)} == {len(files)}:
        raise DataError(
            f"{files[0].parent} should have {max(totals)} shards like {files[0].name}, but has "
            f"{quoted([path.name for path in files])}. Fetch those that are missing, and remove any others."
        )
    return files


def _whole(path: Path) -> Path:
    return path.with_name(_SHARD.sub("", path.name))


def _other_words(path: Path) -> list[str]:
    return [word for word in re.findall(r"[a-z]+|\d+", path.name.lower()) if not split_of(word)]
