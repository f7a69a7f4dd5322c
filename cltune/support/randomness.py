"""Random streams named by what they are for.

A stream never depends on λ, the method or a run's place in a stack, so arms stay paired.
"""

import hashlib

import numpy as np


def derive_seed(*name: int | str) -> int:
    hashed = hashlib.sha256("/".join(map(str, name)).encode()).digest()
    return int.from_bytes(hashed[:8], "little") >> 1


def stream(*name: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(derive_seed(*name)))


def shuffled(count: int, *name: int | str) -> np.ndarray:
    """A permutation made from uniform numbers alone, since NumPy may change `permutation` in a release."""
    return np.argsort(stream(*name).random(count))
