"""The user's own data as arrays, in an npz file or in memory."""

import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.labels import class_list, hold_out, label_names, positions, quoted, refuse_test_share
from cltune.data.pixels import standard_form
from cltune.data.resize import Side, resized
from cltune.data.spill import chunks, collect, take
from cltune.errors import DataError
from cltune.options import Fraction

SPELLINGS = {"x": ("x", "images", "data"), "y": ("y", "labels", "targets")}


@dataclass(frozen=True)
class Part:
    """Examples and their labels as they came, and what messages call each."""

    x: np.ndarray
    y: Any
    x_name: str
    y_name: str


def npz(root: Path, size: Side | None = None, test: Fraction | None = None) -> Benchmark:
    """An .npz file with x_train, y_train, x_test and y_test, or with x and y."""
    arrays = _read(root)
    train = _part(arrays, "train", root) or _part(arrays, "", root)
    if train is None:
        raise DataError(
            f"{root} must hold x_train, y_train, x_test and y_test, or x and y, "
            f"but holds {quoted(list(arrays), 10) or 'nothing'}."
        )
    others = [part for split in ("val", "valid", "test") if (part := _part(arrays, split, root))]
    held = others.pop() if others else None
    data = from_parts([train, *others], held, test, str(root))
    if "classes" in arrays and all(name.isdecimal() for name in data.classes):
        names = label_names(arrays["classes"], f"classes in {root}")
        if len(set(names)) == len(names) == len(data.classes):
            data = replace(data, classes=tuple(names))
    return resized(data, size)


def from_parts(train: list[Part], test: Part | None, share: float | None, where: str) -> Benchmark:
    """Joins the training parts. Without a `test` part, holds out `share` of every class."""
    parts = [*train, test] if test else train
    inputs = standard_form({part.x_name: part.x for part in parts})
    labels = [label_names(part.y, part.y_name) for part in parts]
    for part, y in zip(parts, labels, strict=True):
        if len(part.x) != len(y):
            raise DataError(
                f"{part.x_name} has {len(part.x)} examples, but {part.y_name} has {len(y)} labels."
            )
    x = inputs[0] if len(train) == 1 else collect(piece for x in inputs[: len(train)] for piece in chunks(x))
    names = [name for y in labels[: len(train)] for name in y]
    classes = class_list(names, labels[-1], where)
    y_all = positions(names, classes)
    if test:
        refuse_test_share(share, where)
        return Benchmark(x, y_all, inputs[-1], positions(labels[-1], classes), classes)
    kept, held = hold_out(names, share, where)
    return Benchmark(take(x, kept), y_all[kept], take(x, held), y_all[held], classes)


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise DataError(f"there is no file {path}. Give the path of the .npz file itself.")
    arrays: dict[str, Any] = {}
    try:
        if not zipfile.is_zipfile(path):
            raise zipfile.BadZipFile("it is not a complete zip archive")
        with np.load(path, allow_pickle=False) as archive:
            for name in archive.files:
                try:
                    arrays[name.lower()] = archive[name]
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    arrays[name.lower()] = None  # matters only if it is needed
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}. Write it with numpy.savez.") from None
    if arrays.get("classes", True) is None:
        del arrays["classes"]
    return arrays


def _part(arrays: dict[str, Any], split: str, path: Path) -> Part | None:
    found = {}
    for role, words in SPELLINGS.items():
        names = (name.strip("_") for word in words for name in (f"{word}_{split}", f"{split}_{word}"))
        if name := next((name for name in names if name in arrays), None):
            found[role] = name
    if not found:
        return None
    for role in SPELLINGS:
        if role not in found:
            missing = f"{role}_{split}".strip("_")
            raise DataError(f"{path} has {next(iter(found.values()))}, but no {missing}.")
        if arrays[found[role]] is None:
            raise DataError(
                f"{found[role]} in {path} holds pickled objects, which could run code and are not loaded. "
                "Save labels with .astype(str) and examples as one numeric array."
            )
    return Part(arrays[found["x"]], arrays[found["y"]], f"{found['x']} in {path}", f"{found['y']} in {path}")
