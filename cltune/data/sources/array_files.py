"""Reads named arrays from .npz, .npy, .pt and .safetensors files, without letting them run code."""

import pickle
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cltune.data.sources.formats import SUFFIXES, refuse_other_source
from cltune.data.sources.locate import entries
from cltune.errors import DataError
from cltune.support.notices import first_line

MOST_BYTES = 32 * 10**9
_TUPLES = {2: ("x", "y"), 3: ("x", "y", "task"), 4: ("x_train", "y_train", "x_test", "y_test")}


def read_arrays(root: Path) -> dict[str, Any]:
    """The arrays by lower-case name, or None if pickled. In a folder, a file's name leads those in it."""
    if not root.exists():
        raise DataError(
            f"there is no file {root}. Give the path of the .npz file itself, or of a .pt file or a folder."
        )
    if root.is_file() and root.suffix.lower() != ".npy":
        return dict(_content(root, ""))
    folder = root if root.is_dir() else root.parent  # one array is never enough
    arrays: dict[str, Any] = {}
    for path in (
        path for path in entries(folder) if path.suffix.lower() in SUFFIXES["tensors"] and path.is_file()
    ):
        for name, array in _content(path, path.stem):
            if name in arrays:
                raise DataError(f"{folder} has two arrays called {name}. Keep one of them.")
            arrays[name] = array
    if not arrays and (others := [path for path in entries(folder) if path.is_file()]):
        refuse_other_source(others[0], "tensors")
    return arrays


def _content(path: Path, prefix: str) -> list[tuple[str, Any]]:
    from safetensors import SafetensorError

    try:
        refuse_other_source(path, "tensors")
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file  # NumPy's loader has no bfloat16

            _check_size(path, path.stat().st_size)
            return list(_named(prefix, load_file(path)))
        if path.suffix.lower() == ".npy":
            return list(_named(prefix, _unless_pickled(lambda: np.load(path, mmap_mode="r"))))
        if path.suffix.lower() in (".pt", ".pth"):
            import torch

            _check_size(path, path.stat().st_size)
            return list(_named(prefix, torch.load(path, map_location="cpu", weights_only=True)))
        if not zipfile.is_zipfile(path):
            raise zipfile.BadZipFile("it is not a complete zip archive")
        with np.load(path, allow_pickle=False) as archive:
            _check_size(path, sum(member.file_size for member in archive.zip.infolist()))
            return list(
                _named(prefix, {name: _unless_pickled(partial(archive.get, name)) for name in archive.files})
            )
    except pickle.UnpicklingError:
        raise DataError(
            f"{path} is damaged, or holds more than tensors, lists and dicts, which could run code."
        ) from None
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
        SafetensorError,
    ) as error:
        cause = first_line(error).partition(": ")[2]
        raise DataError(f"cannot read {path}: {cause}. Write it with numpy.savez or torch.save.") from None


def _unless_pickled(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except ValueError as error:
        if not re.search("allow_pickle|Python objects", str(error)):
            raise
        return None  # matters only if it is needed


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise DataError(
            f"{path} holds {size:,} bytes, more than the limit of {MOST_BYTES:,}. Use .npy files, which "
            "stay on disk."
        )


def _named(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple | list) and len(value) in _TUPLES and hasattr(value[0], "shape"):
        value = dict(zip(_TUPLES[len(value)], value, strict=True))
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _named(f"{name}_{key}", part)
        return
    if hasattr(value, "detach"):  # a torch tensor; numpy has no bfloat16
        value = (value.float() if value.is_floating_point() else value).detach().numpy()
    yield array_name(name), None if value is None else np.asanyarray(value)


def array_name(text: str) -> str:
    return re.sub(r"[-_. ]+", "_", text.lower()).strip("_")
