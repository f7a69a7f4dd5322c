"""Brings arrays of examples to the layout, type and scale that `Benchmark` promises."""

import numpy as np

from cltune.data.benchmark import Stored
from cltune.data.scale import check_alike, divisor_of, survey
from cltune.data.spill import chunks, collect, take
from cltune.errors import DataError
from cltune.spec import InputOptions

_LARGEST_EXACT = 2**24


def standard_form(
    named: dict[str, np.ndarray], input_options: InputOptions, deciding: np.ndarray | None = None
) -> tuple[list[np.ndarray], Stored, list[str]]:
    """The arrays, all uint8 or all float32, on the scale of the first, or of its rows `deciding`.

    Then how that came, and any warnings.
    """
    arrays = {where: channels_first(x, where, bool(input_options.raw)) for where, x in named.items()}
    values = {where: survey(x, where) for where, x in arrays.items()}
    first, warnings = next(iter(arrays)), []
    ours = values[first] if deciding is None else survey(take(arrays[first], deciding), first)
    scales = {
        where: input_options.scale
        or (1 if input_options.raw else divisor_of(own, arrays[where].dtype, arrays[where].ndim == 4))
        for where, own in (values | {first: ours}).items()
    }
    for where, x in list(arrays.items())[1:]:
        if x.shape[1:] != arrays[first].shape[1:]:
            raise DataError(
                f"{where} has examples of shape {named[where].shape[1:]}, "
                f"but {first} has {named[first].shape[1:]}."
            )
        divided = any(v.low >= 0 and v.high <= 1 and not v.whole for v in (ours, values[where]))
        if divided and scales[where] != scales[first]:
            warnings.append(
                f"Only one of {first} and {where} was between 0 and 1, so the other was scaled to match."
            )
        else:
            scales[where] = scales[first]
        if not input_options.scale:
            check_alike(ours, values[where], scales[where] / scales[first], (first, where))
    exact = all(v.whole and max(v.high, -v.low) <= _LARGEST_EXACT for v in values.values())
    stored = Stored(
        named[first].shape[1:], named[first].dtype.name, ours.low, ours.high, exact, scales[first]
    )
    if set(scales.values()) == {255} and exact and all(v.low >= 0 and v.high <= 255 for v in values.values()):
        return [converted(x, np.uint8, 1) for x in arrays.values()], stored, warnings
    return [converted(x, np.float32, scales[where]) for where, x in arrays.items()], stored, warnings


def channels_first(x: np.ndarray, where: str, raw: bool = False) -> np.ndarray:
    """A view of `x` as (N, C, H, W) or (N, D), unless it is to stay raw."""
    if x.dtype.kind not in "biuf":
        raise DataError(f"{where} must hold real numbers, not {x.dtype}.")
    if x.size and (x.ndim > 4 or (raw and x.ndim > 1)):
        return x
    if not x.ndim or not x.size:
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


def converted(x: np.ndarray, dtype: type, divisor: float) -> np.ndarray:
    if x.dtype == dtype and divisor == 1 and x.flags.c_contiguous:
        return x
    return collect(
        (chunk if divisor == 1 else chunk / np.float64(divisor)).astype(dtype) for chunk in chunks(x)
    )
