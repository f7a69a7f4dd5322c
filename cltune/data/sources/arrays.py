"""The user's own data as named arrays."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cltune.data.benchmark import Benchmark
from cltune.data.labels import label_names, quoted
from cltune.data.own_tasks import SharedTest
from cltune.data.parts import Part, from_parts, warned
from cltune.data.resize import resized
from cltune.data.sources.array_files import read_arrays
from cltune.errors import DataError
from cltune.options import Fraction, Side
from cltune.spec import Reading

_DOMAIN = ("domain", "domains", "domain_id", "domain_labels")
SPELLINGS = {
    "x": ("x", "images", "data", "features", "feats", "embeddings", "inputs", "input_ids", "tokens"),
    "y": ("y", "labels", "targets", "label", "target"),
    "task": ("task", "tasks", "t", "task_id", "task_ids", "task_labels", *_DOMAIN),
}


def npz(
    root: Path,
    size: Side | None = None,
    test: Fraction | None = None,
    own_tasks: bool | None = None,
    cltune_reading: Reading = Reading(),
    shared_test: SharedTest = None,
) -> Benchmark:
    """An .npz file with x_train, y_train, x_test and y_test, or with x and y."""
    arrays = read_arrays(root)
    held = list(arrays)
    train = _take_part(arrays, "train", root) or _take_part(arrays, "", root)
    if train is None:
        raise DataError(
            f"{root} must hold x_train, y_train, x_test and y_test, or x and y, "
            f"but holds {quoted(held, 10) or 'nothing'}."
        )
    parts = [
        train,
        *filter(None, (_take_part(arrays, split, root) for split in ("val", "valid", "validation", "test"))),
    ]
    parts = [replace(part, task=None) for part in parts] if own_tasks is False else parts
    data = from_parts(
        parts[:-1] or parts, parts[-1] if parts[1:] else None, test, str(root), cltune_reading, shared_test
    )
    if arrays.get("classes") is not None:
        data = _named(data, label_names(arrays.pop("classes"), f"classes in {root}"), root)
    return resized(warned(data, [f"Not used in {root}: {quoted(list(arrays), 10)}."] if arrays else []), size)


def tensors(
    root: Path,
    size: Side | None = None,
    test: Fraction | None = None,
    own_tasks: bool | None = None,
    cltune_reading: Reading = Reading(),
    shared_test: SharedTest = None,
) -> Benchmark:
    """The same arrays in a .pt or .safetensors file, or in a folder of such or of .npy files."""
    return npz(root, size, test, own_tasks, cltune_reading, shared_test)


def _named(data: Benchmark, names: list[str], root: Path) -> Benchmark:
    if len(set(names)) != len(names) or len(names) != len(data.classes):
        raise DataError(
            f"classes in {root} has {len(set(names))} different names in {len(names)} entries, but the "
            f"labels make {len(data.classes)} classes. Give one name for each, in ascending order of label."
        )
    if all(name.isdecimal() for name in data.classes):
        return replace(data, classes=tuple(names))
    if set(names) == set(data.classes):
        return data
    return warned(data, [f"Not used in {root}: 'classes', as the labels are names."])


def _take_part(arrays: dict[str, Any], split: str, path: Path) -> Part | None:
    """The examples of one split, whose arrays are removed from `arrays`."""
    found = {}
    for role, words in SPELLINGS.items():
        names = (name.strip("_") for word in words for name in (f"{word}_{split}", f"{split}_{word}"))
        if name := next((name for name in names if name in arrays), None):
            found[role] = name
    if not found.keys() & {"x", "y"}:
        return None
    for role in ("x", "y"):
        if role not in found:
            missing = f"{role}_{split}".strip("_")
            raise DataError(f"{path} has {next(iter(found.values()))}, but no {missing}.")
    for name in found.values():
        if arrays[name] is None:
            raise DataError(
                f"{name} in {path} holds pickled objects, which could run code and are not loaded. "
                "Save labels with .astype(str) and examples as one numeric array."
            )
    x, y, *task = (arrays.pop(name) for name in found.values())
    return Part(x, y, f"{found['x']} in {path}", f"{found['y']} in {path}", *task)
