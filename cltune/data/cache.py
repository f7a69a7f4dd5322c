"""Keeps decoded images on disk, so that they are decoded once and then memory-mapped."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from cltune.errors import CltuneError


def cache_folder() -> Path:
    if chosen := os.environ.get("CLTUNE_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cltune"


@contextmanager
def writable_cache() -> Iterator[Path]:
    """The cache folder. A full disk, or one without permission or locks, becomes a message."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise CltuneError(
            f"Cannot write the data cache in {folder}: {error}. "
            "Set CLTUNE_CACHE to a writable folder with enough space, on a disk that has file locks."
        ) from None


def is_cached(source: object) -> bool:
    return (cache_folder() / f"{_hash(source)}.json").exists()


def cached_images(
    source: object,
    state: object,
    count: int,
    decode: Callable[[], Iterator[np.ndarray]],
    facts: dict[str, Any] | None = None,
) -> tuple[np.ndarray, str]:
    """A read-only map of the `count` equally shaped images that `decode` yields, and a hash of them.

    Each `source` has one entry, which is replaced when its `state` changes.
    What `decode` notes in `facts` is stored too.
    """
    name, stamp, facts = _hash(source), _hash(state), {} if facts is None else facts
    with writable_cache() as folder, FileLock(folder / f"{name}.lock", fallback_to_soft=False):
        manifest = folder / f"{name}.json"
        try:
            stored = json.loads(manifest.read_text())
            if stored["state"] == stamp:
                facts.update(stored["facts"])
                return np.load(folder / stored["file"], mmap_mode="r"), stored["digest"]
        except (OSError, ValueError, KeyError, EOFError):
            pass  # absent or damaged, so decode again
        # The manifest goes first and comes back last, so an interrupted entry is never trusted.
        manifest.unlink(missing_ok=True)
        # Another process may have the old pixels mapped. Windows then keeps them, so these get a new name.
        for old in folder.glob(f"{name}*.npy"):
            with suppress(PermissionError):
                old.unlink()
        pixels = folder / f"{name}-{uuid.uuid4().hex[:8]}.npy"
        digest = _write(pixels, count, decode())
        entry = {
            "source": repr(source),
            "state": stamp,
            "file": pixels.name,
            "digest": digest,
            "facts": facts,
        }
        manifest.write_text(json.dumps(entry))
        return np.load(pixels, mmap_mode="r"), digest


def _write(path: Path, count: int, images: Iterator[np.ndarray]) -> str:
    hashed = hashlib.sha256()
    try:
        # Plain writes, because writing through a map ends in SIGBUS when the disk fills.
        with path.open("wb") as file:
            for index, image in enumerate(images):
                if index == 0:
                    header = {
                        "descr": image.dtype.str,
                        "fortran_order": False,
                        "shape": (count, *image.shape),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                content = image.tobytes()
                hashed.update(content)
                file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return hashed.hexdigest()


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
