"""The one rule for what inputs are divided by, and a check that all splits were prepared alike."""

from dataclasses import dataclass

import numpy as np

from cltune.data.spill import chunks
from cltune.errors import DataError

WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
# Bytes that stay at or below this are counts or flags. Other types must pass 127 to be pixels.
LARGEST_COUNT = 31
# Resizing makes fractional pixels that pass the white level.
OVERSHOOT = 1.25
_FEWEST_TO_COMPARE = 100


@dataclass(frozen=True)
class Values:
    """A summary of an array. size: the mean absolute value. negative: the share below zero."""

    low: float
    high: float
    mean: float
    size: float
    negative: float
    whole: bool
    count: int


def survey(x: np.ndarray, where: str) -> Values:
    """A summary of the values, or a refusal that names the first which is not finite."""
    low, high, whole, start, sums = np.inf, -np.inf, True, 0, np.zeros(3)
    for chunk in chunks(x):
        if x.dtype.kind == "f":
            with np.errstate(over="ignore"):
                finite = np.isfinite(chunk.astype(np.float32, copy=False))
            if not finite.all():
                spot = tuple(np.argwhere(~finite)[0])
                raise DataError(
                    f"{where} has the value {chunk[spot]} in example {start + spot[0]}. "
                    "Fill or drop NaN, infinite and overflowing values."
                )
            whole = whole and bool((chunk == chunk.round()).all())
        low, high, total = min(low, float(chunk.min())), max(high, float(chunk.max())), chunk.sum(dtype=float)
        below = chunk[chunk < 0] if low < 0 else np.zeros(0)
        sums += total, total - 2 * below.sum(dtype=float), len(below)
        start += len(chunk)
    mean, size, negative = (sums / x.size).tolist()
    return Values(low, high, mean, size, negative, whole, x.size)


def divisor_of(values: Values, dtype: np.dtype, is_image: bool) -> int:
    """Pixels are divided by the white level of the smallest bit depth that holds them, and all else by 1."""
    bright = values.high > (LARGEST_COUNT if dtype == np.uint8 else 127)
    if not is_image:  # only bytes can be told from other features
        return 255 if bright and values.whole and values.low >= 0 and values.high <= 255 else 1
    centred = values.low < 0 and (values.whole or -values.low > values.mean)
    return white_level(values.high, values.whole) if bright and not centred else 1


def white_level(high: float, whole: bool) -> int:
    return next((level for level in WHITE_LEVELS if high <= level * (1 if whole else OVERSHOOT)), 1)


def check_alike(train: Values, other: Values, ratio: float, names: tuple[str, str]) -> None:
    """Refuses splits that were prepared in two ways. ratio: of `other`'s divisor to `train`'s."""
    if min(train.count, other.count) < _FEWEST_TO_COMPARE:
        return
    shares, sizes = sorted((train.negative, other.negative)), sorted((train.size, other.size / ratio))
    if (shares[0] == 0 and shares[1] > 0.2) or sizes[1] > 10 * sizes[0]:
        raise DataError(
            f"{names[0]} runs from {train.low:.3g} to {train.high:.3g}, but {names[1]} from {other.low:.3g} "
            f"to {other.high:.3g}. Prepare both in the same way. If they are, set data.scale to say so."
        )
