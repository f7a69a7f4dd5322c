"""Reads MNIST and Fashion-MNIST from idx files."""

import gzip
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.sources.download import fetch
from cltune.data.sources.locate import child
from cltune.errors import DataError

FILES = tuple(
    f"{split}-{part}-ubyte" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1")
)


@dataclass(frozen=True)
class IdxSet:
    """A data set in idx files.

    folders: where it may lie under the root; the first is torchvision's name for it.
    first_labels: how its training labels begin. The sets share file names, so only this tells them apart.
    """

    title: str
    folders: tuple[str, ...]
    first_labels: tuple[int, ...]
    classes: tuple[str, ...]


MNIST = IdxSet("MNIST", ("MNIST",), (5, 0, 4, 1, 9, 2, 1, 3, 1, 4), tuple("0123456789"))
_GARMENTS = "T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot"
FASHION = IdxSet(
    "Fashion-MNIST",
    ("FashionMNIST", "fashion", "fmnist"),
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5),
    tuple(_GARMENTS.split(", ")),
)


def load_idx(wanted: IdxSet, root: Path, download: bool) -> Benchmark:
    folder = _folder(wanted, root)
    if folder is None:
        folder = root / wanted.folders[0] / "raw"
        advice = f"{wanted.title} is not in {root}. Put {', '.join(FILES)} there, gzipped or not."
        fetch(wanted.folders[0], folder, download, advice)
    found = {name: _file(folder, name) for name in FILES}
    if missing := [name for name, path in found.items() if path is None]:
        raise DataError(f"{folder} lacks {', '.join(missing)}. Put it there, gzipped or not.")
    train_images, train_labels, test_images, test_labels = filter(None, found.values())
    x_train, y_train = _split(train_images, train_labels, len(wanted.classes))
    for other in (MNIST, FASHION):
        if other != wanted and tuple(y_train[:10]) == other.first_labels:
            raise DataError(
                f"{folder} holds {other.title}, not {wanted.title}. "
                f"Change data.name, or put {wanted.title} in {root / wanted.folders[0]}."
            )
    return Benchmark(x_train, y_train, *_split(test_images, test_labels, len(wanted.classes)), wanted.classes)


def _folder(wanted: IdxSet, root: Path) -> Path | None:
    for base in filter(None, (child(root, *wanted.folders), root)):
        for folder in filter(None, (child(base, "raw"), base)):
            if any(_file(folder, name) for name in FILES):
                return folder
    return None


def _file(folder: Path, name: str) -> Path | None:
    path = child(folder, name, f"{name}.gz")
    # Windows archivers unpack each file into a folder of the same name.
    return _file(path, name) if path and path.is_dir() else path


def _split(images: Path, labels: Path, classes: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = _read(images, dimensions=3), _read(labels, dimensions=1)
    if len(x) != len(y):
        raise DataError(f"{images} has {len(x)} images, but {labels.name} has {len(y)} labels.")
    if y.max(initial=0) >= classes:
        raise DataError(f"{labels} has the label {y.max()}, but only {classes} classes exist.")
    return x[:, None], y.astype(np.int64)


def _read(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = path.read_bytes()
        # Browsers unzip without renaming, so the suffix proves nothing.
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is truncated or unreadable ({error}). Replace it.") from None
    header = 4 + 4 * dimensions
    if content[:4] != bytes((0, 0, 8, dimensions)) or len(content) < header:
        raise DataError(f"{path} is not an idx{dimensions} file of bytes. Replace it.")
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    if len(content) - header != math.prod(shape):
        raise DataError(
            f"{path} is truncated or damaged: it announces {math.prod(shape):,} values "
            f"and holds {len(content) - header:,}. Replace it."
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape).copy()
