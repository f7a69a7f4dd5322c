"""Builds arrays piece by piece, on disk when they are too large for memory."""

import math
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from cltune.data.cache import writable_cache

CHUNK_VALUES = 2**21
MEMORY_LIMIT = 2**28


def chunks(x: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive views of `x`, each small enough to convert in memory."""
    step = rows_per_chunk(x)
    return (x[start : start + step] for start in range(0, len(x), step))


def rows_per_chunk(x: np.ndarray) -> int:
    return max(1, CHUNK_VALUES // max(1, math.prod(x.shape[1:])))


def take(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`x[rows]`, without needing memory for all of it."""
    if len(rows) and (np.diff(rows) == 1).all():
        return x[rows[0] : rows[-1] + 1]
    step = rows_per_chunk(x)
    return collect(x[rows[start : start + step]] for start in range(0, len(rows), step))


def collect(pieces: Iterable[np.ndarray]) -> np.ndarray:
    """Joins pieces of one dtype along axis 0. Past MEMORY_LIMIT bytes the result is a memory map."""
    remaining = iter(pieces)
    held, size = [], 0
    for piece in remaining:
        held.append(piece)
        size += piece.nbytes
        if size > MEMORY_LIMIT:
            break
    else:
        return np.ascontiguousarray(np.concatenate(held))
    # The file has no name, so the system frees it even when this process is killed.
    with writable_cache() as folder, tempfile.TemporaryFile(dir=folder) as file:
        for source in (held, remaining):
            for piece in source:
                file.write(np.ascontiguousarray(piece).data)
            held.clear()
        file.flush()
        return np.memmap(file, piece.dtype, mode="r").reshape(-1, *piece.shape[1:])
