"""Brings arrays of examples to the layout, type and scale that `Benchmark` promises."""

from dataclasses import dataclass

import numpy as np

from cltune.data.spill import chunks, collect
from cltune.errors import DataError


@dataclass(frozen=True)
class Values:
    """full_scale: the value that means white, or 1 for data that is taken as it is."""

    low: float
    high: float
    full_scale: int
    are_bytes: bool


def standard_form(named: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The arrays as (N, C, H, W) or (N, D), all uint8 or all float32, on the scale of the first."""
    arrays = {where: channels_first(x, where) for where, x in named.items()}
    values = {where: survey(x, where) for where, x in arrays.items()}
    first = next(iter(arrays))
    scales = []
    for where, x in arrays.items():
        if x.shape[1:] != arrays[first].shape[1:]:
            raise DataError(
                f"{where} has examples of shape {named[where].shape[1:]}, "
                f"but {first} has {named[first].shape[1:]}."
            )
        ours, theirs = values[where], values[first]
        if any(value.low >= 0 and value.high <= 1 for value in (ours, theirs)):
            scales.append(ours.full_scale)  # only one of the two was divided by 255 already
        elif x.dtype == arrays[first].dtype or ours.full_scale == theirs.full_scale:
            scales.append(theirs.full_scale)
        else:
            raise DataError(
                f"{where} is {x.dtype} and {first} is {arrays[first].dtype}, on different scales. "
                "Prepare both in the same way."
            )
    if set(scales) == {255} and all(value.are_bytes for value in values.values()):
        return [_converted(x, np.uint8, 1) for x in arrays.values()]
    return [_converted(x, np.float32, scale) for x, scale in zip(arrays.values(), scales, strict=True)]


def channels_first(x: np.ndarray, where: str) -> np.ndarray:
    """A view of `x` as (N, C, H, W) or (N, D)."""
    if x.dtype.kind not in "biuf":
        raise DataError(f"{where} must hold real numbers, not {x.dtype}.")
    if not 1 <= x.ndim <= 4 or x.size == 0:
        raise DataError(
            f"{where} has shape {x.shape}, but must hold one or more examples "
            "as (N, D), (N, H, W), (N, C, H, W) or (N, H, W, C)."
        )
    if x.ndim < 4:
        return x if x.ndim == 2 else x[:, None]
    _, first, middle, last = x.shape
    if first in (1, 3) or last in (1, 3):
        is_first = first in (1, 3)
    elif middle in (first, last):
        is_first = middle == last  # the square pair is the image
    else:
        is_first = first <= last
    return x if is_first else x.transpose(0, 3, 1, 2)


def survey(x: np.ndarray, where: str) -> Values:
    """The range of `x` and the scale that it suggests. Names the first value that is not finite."""
    if x.dtype == np.uint8:
        return Values(0, 255, 255, are_bytes=True)
    low, high, whole, start = np.inf, -np.inf, True, 0
    for chunk in chunks(x):
        with np.errstate(over="ignore"):
            finite = np.isfinite(chunk.astype(np.float32, copy=False))
        if not finite.all():
            spot = tuple(np.argwhere(~finite)[0])
            raise DataError(
                f"{where} has the value {chunk[spot]} in example {start + spot[0]}. "
                "Fill or drop NaN, infinite and overflowing values."
            )
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
        whole = whole and (x.dtype.kind != "f" or bool((chunk == chunk.round()).all()))
        start += len(chunk)
    in_bytes, is_image = low >= 0 and high <= 255, x.ndim == 4
    if in_bytes and high > 127 and (whole or is_image):
        return Values(low, high, 255, whole)
    is_deep = is_image and x.dtype.kind == "u" and x.dtype.itemsize == 2 and high > 255
    return Values(low, high, 65535 if is_deep else 1, in_bytes and whole)


def _converted(x: np.ndarray, dtype: type, divisor: int) -> np.ndarray:
    if x.dtype == dtype and divisor == 1 and x.flags.c_contiguous:
        return x
    return collect(
        (chunk if divisor == 1 else chunk / np.float64(divisor)).astype(dtype) for chunk in chunks(x)
    )
