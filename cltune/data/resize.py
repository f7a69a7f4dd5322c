"""Changes the side of images that are already arrays."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.spill import collect
from cltune.errors import OptionError
from cltune.options import Rule

Side = Annotated[int, Rule("from 1 to 1024", lambda value: 1 <= value <= 1024)]


def resized(data: Benchmark, size: int | None) -> Benchmark:
    """The central square of every image, brought to `size` × `size` by area averaging."""
    if size is None or data.input_shape[1:] == (size, size):
        return data
    if len(data.input_shape) != 3:
        raise OptionError("data.size", "applies to images, but these examples are flat vectors. Remove it.")
    return replace(data, x_train=_area_average(data.x_train, size), x_test=_area_average(data.x_test, size))


def _area_average(x: np.ndarray, size: int) -> np.ndarray:
    side = min(x.shape[2:])
    top, left = ((length - side) // 2 for length in x.shape[2:])
    square = x[:, :, top : top + side, left : left + side]
    # Overlaps in whole units keep the sums exact, so every machine rounds to the same pixels.
    old, new = np.arange(side + 1.0) * size, np.arange(size + 1.0)[:, None] * side
    overlap = (np.minimum(old[1:], new[1:]) - np.maximum(old[:-1], new[:-1])).clip(min=0)

    def average(images: np.ndarray) -> np.ndarray:
        mean = overlap @ images.astype(np.float64) @ overlap.T / side**2
        return (mean.round() if x.dtype == np.uint8 else mean).astype(x.dtype)

    step = max(1, 2**18 // max(side, size) ** 2)
    return collect(average(square[start : start + step]) for start in range(0, len(x), step))
