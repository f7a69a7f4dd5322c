"""The user's own data as named arrays."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cltune.data.benchmark import Benchmark
from cltune.data.division import Wishes
from cltune.data.groups import group_names
from cltune.data.labels import label_names, quoted
from cltune.data.own_tasks import SharedTest
from cltune.data.parts import Part, from_parts, warned
from cltune.data.resize import resized
from cltune.data.sources.array_files import array_name, read_arrays
from cltune.data.sources.locate import split_of
from cltune.errors import DataError, OptionError, suggest
from cltune.options import Fraction, Side
from cltune.spec import InputOptions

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
    input_options: InputOptions = InputOptions(),
    shared_test: SharedTest = None,
) -> Benchmark:
    """An .npz file with x_train, y_train, x_test and y_test, or with x and y."""
    arrays = read_arrays(root)
    held = list(arrays)
    named = input_options.groups
    spellings = SPELLINGS | {"group": tuple(map(array_name, group_names(named)))}
    take = partial(_take_part, arrays, spellings, root)
    if not (train := take("train") or take("")):
        raise DataError(
            f"{root} must hold x_train, y_train, x_test and y_test, or x and y, "
            f"but holds {quoted(held, 10) or 'nothing'}."
        )
    if isinstance(named, str) and train.group is None:
        raise OptionError(
            "data.groups", f"{root} has no such array beside {train.x_name}. {suggest(named, held)}"
        )
    parts = [train, *filter(None, [take("val") or take("valid") or take("validation"), take("test")])]
    data = from_parts(parts, Wishes(str(root), input_options, test, shared_test, own_tasks))
    if arrays.get("classes") is not None:
        data = _named(data, label_names(arrays.pop("classes"), f"classes in {root}"), root)
    return resized(warned(data, [f"Not used in {root}: {quoted(list(arrays), 10)}."] if arrays else []), size)


def tensors(
    root: Path,
    size: Side | None = None,
    test: Fraction | None = None,
    own_tasks: bool | None = None,
    input_options: InputOptions = InputOptions(),
    shared_test: SharedTest = None,
) -> Benchmark:
    """The same arrays in a .pt or .safetensors file, or in a folder of such or of .npy files."""
    return npz(root, size, test, own_tasks, input_options, shared_test)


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


def _take_part(
    arrays: dict[str, Any], spellings: dict[str, tuple[str, ...]], path: Path, split: str
) -> Part | None:
    """The examples of one split, whose arrays are removed from `arrays`."""
    found = {}
    for role, words in spellings.items():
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
    given = {role: arrays.pop(name) for role, name in found.items()}
    x_name, y_name = (f"{found[role]} in {path}" for role in ("x", "y"))
    return Part(x_name=x_name, y_name=y_name, split=split_of(split) or "train", **given)
