"""Changes the side of images that are already arrays."""

from dataclasses import replace

import numpy as np
from PIL import Image

from cltune.data.benchmark import Benchmark
from cltune.data.spill import collect
from cltune.errors import OptionError


def resized(data: Benchmark, size: int | None) -> Benchmark:
    """The central square of every image: shrunk to `size` by area averaging, or enlarged bicubically."""
    if size is None or data.input_shape[1:] == (size, size):
        return data
    if len(data.input_shape) != 3:
        raise OptionError("data.size", "applies to images, but these examples are flat vectors. Remove it.")
    return replace(data, x_train=_squares(data.x_train, size), x_test=_squares(data.x_test, size))


def _squares(x: np.ndarray, size: int) -> np.ndarray:
    side = min(x.shape[2:])
    top, left = ((length - side) // 2 for length in x.shape[2:])
    square = x[:, :, top : top + side, left : left + side]
    if size > side:
        return collect(_enlarged(image, size)[None] for image in square)
    step = max(1, 2**18 // side**2)
    return collect(_averaged(square[start : start + step], size) for start in range(0, len(x), step))


def _enlarged(image: np.ndarray, size: int) -> np.ndarray:
    planes = [Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC) for plane in image]
    large = np.stack([np.asarray(plane) for plane in planes])
    # The filter overshoots, which Pillow clips only in bytes.
    return large if image.dtype == np.uint8 else large.clip(min(image.min(), 0), max(image.max(), 1))


def _averaged(images: np.ndarray, size: int) -> np.ndarray:
    side = images.shape[2]
    # Overlaps in whole units keep the sums exact, so every machine rounds to the same pixels.
    old, new = np.arange(side + 1.0) * size, np.arange(size + 1.0)[:, None] * side
    overlap = (np.minimum(old[1:], new[1:]) - np.maximum(old[:-1], new[:-1])).clip(min=0)
    mean = overlap @ images.astype(np.float64) @ overlap.T / side**2
    return (mean.round() if images.dtype == np.uint8 else mean).astype(images.dtype)
