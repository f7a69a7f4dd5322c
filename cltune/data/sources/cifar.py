"""Reads the "python version" of CIFAR-10 and CIFAR-100, without letting its pickles run code."""

import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.sources.download import fetch
from cltune.data.sources.locate import child
from cltune.data.sources.pickles import text_of, unpickled
from cltune.errors import DataError


@dataclass(frozen=True)
class CifarSet:
    title: str
    folder: str
    train: tuple[str, ...]
    test: str
    meta: str
    labels_key: str
    names_key: str

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.train, self.test, self.meta)

    @property
    def archive(self) -> str:
        return f"{self.title.lower()}-python.tar.gz"


_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
CIFAR10 = CifarSet(
    "CIFAR-10", "cifar-10-batches-py", _BATCHES, "test_batch", "batches.meta", "labels", "label_names"
)
CIFAR100 = CifarSet(
    "CIFAR-100", "cifar-100-python", ("train",), "test", "meta", "fine_labels", "fine_label_names"
)


def load_cifar(wanted: CifarSet, root: Path, download: bool) -> Benchmark:
    source = _locate(wanted, root)
    if source is None:
        source = root / wanted.folder
        advice = (
            f"{wanted.title} is not in {root}. Put the folder {wanted.folder} or the archive "
            f"{wanted.archive} there, from https://www.cs.toronto.edu/~kriz/cifar.html."
        )
        fetch(wanted.title.replace("-", ""), source, download, advice)
    contents = _contents(source, wanted.files)
    if missing := [name for name in wanted.files if name not in contents]:
        raise DataError(f"{source} lacks {', '.join(missing)}. Unpack {wanted.archive} again.")

    name = wanted.meta
    try:
        classes = tuple(text_of(label) for label in unpickled(contents[name])[wanted.names_key])
        batches = []
        for name in (*wanted.train, wanted.test):
            batches.append(_batch(unpickled(contents.pop(name)), wanted.labels_key, len(classes)))
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{source / name} is damaged or not a {wanted.title} file: {cause}. Replace it."
        ) from None
    x_train, y_train = (np.concatenate(parts) for parts in zip(*batches[:-1], strict=True))
    return Benchmark(x_train, y_train, *batches[-1], classes)


def _locate(wanted: CifarSet, root: Path) -> Path | None:
    """The folder with the batches, or else the archive."""
    bases = [base for base in (root, child(root, wanted.title, f"{wanted.title}-python")) if base]
    if root.name in (CIFAR10.folder, CIFAR100.folder):
        bases.append(root.parent)
    for base in bases:
        for folder in filter(None, (child(base, wanted.folder), base)):
            if any((path := child(folder, name)) and path.is_file() for name in wanted.files):
                return folder
    if root.is_file():
        return root
    return next(filter(None, (child(base, wanted.archive) for base in bases)), None)


def _contents(source: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    try:
        if source.is_dir():
            return {name: path.read_bytes() for name in names if (path := child(source, name))}
        with tarfile.open(source) as archive:
            return {
                name: file.read()
                for member in archive
                if (name := PurePosixPath(member.name).name) in names
                and member.isfile()
                and (file := archive.extractfile(member))
            }
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise DataError(f"{source} is truncated or unreadable ({cause}).") from None


def _batch(batch: dict[str, Any], labels_key: str, classes: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(batch["data"]), np.asarray(batch[labels_key], dtype=np.int64)
    if x.dtype != np.uint8 or x.shape != (len(y), 3072):
        raise ValueError(f"{len(y)} labels need as many rows of 3072 bytes, not {x.dtype} {x.shape}")
    if y.min() < 0 or y.max() >= classes:
        raise ValueError(f"its labels run from {y.min()} to {y.max()}, with {classes} classes")
    return np.require(x.reshape(-1, 3, 32, 32), requirements=("C", "W")), y
