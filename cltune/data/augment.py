"""Batched augmentation, as a function of uniform draws that the caller supplies.

Images are (N, C, H, W) floats in [0, 1] and draws are (N, DRAWS) in [0, 1). An example's result
depends on its own pixels and draws alone, so runs that share a batch cannot affect each other.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

DRAWS, VIEW_DRAWS = 8, 16
MAX_MAGNITUDE = 30
FLIP, TOP, LEFT, OPERATION, SIGN = range(5)

Operation = Callable[[Tensor], Tensor]


def flip_crop(x: Tensor, draws: Tensor, flip: bool = True) -> Tensor:
    """Crops each image from a copy with a border of zeros 1/8 of its side wide, and may mirror half."""
    count, channels, height, width = x.shape
    border_y, border_x = max(1, height // 8), max(1, width // 8)
    rows = torch.arange(height, device=x.device) + _choose(draws[:, TOP, None], 2 * border_y + 1)
    across = torch.arange(width, device=x.device)
    columns = torch.where(draws[:, FLIP, None] < 0.5 * flip, width - 1 - across, across)
    columns = columns + _choose(draws[:, LEFT, None], 2 * border_x + 1)
    pixels = (rows[:, :, None] * (width + 2 * border_x) + columns[:, None, :]).flatten(1)
    padded = F.pad(x, (border_x, border_x, border_y, border_y))
    if x.is_contiguous():
        return padded.flatten(2).gather(2, pixels[:, None].expand(-1, channels, -1)).reshape(x.shape)
    # Gathering whole pixels keeps channels-last strides, which spares a copy before the convolutions.
    cropped = padded.permute(0, 2, 3, 1).flatten(1, 2).gather(1, pixels[..., None].expand(-1, -1, channels))
    return cropped.reshape(count, height, width, channels).permute(0, 3, 1, 2)


def rand_augment(x: Tensor, draws: Tensor, magnitude: int) -> Tensor:
    """RandAugment (Cubuk et al. 2020) with one of torchvision's 14 operations, at `magnitude` out of 30."""
    if x.shape[1] not in (1, 3) or not 0 <= magnitude <= MAX_MAGNITUDE:
        raise ValueError(
            f"RandAugment takes 1 or 3 channels and a magnitude from 0 to {MAX_MAGNITUDE}, "
            f"not {x.shape[1]} and {magnitude}."
        )
    operations = _operations(magnitude, x.shape[2], x.shape[3])
    chosen = 2 * _choose(draws[:, OPERATION], len(operations) // 2) + (draws[:, SIGN] < 0.5)
    sizes = chosen.bincount(minlength=len(operations)).tolist()
    order = chosen.argsort(stable=True)
    groups = x[order].contiguous().split(sizes)
    changed = [operation(group) for operation, group in zip(operations, groups, strict=True) if len(group)]
    return torch.empty_like(x).index_copy_(0, order, torch.cat(changed)) if changed else x


def _choose(draws: Tensor, choices: int) -> Tensor:
    # A float64 draw just below 1 becomes exactly 1 when cast to float32.
    return (draws * choices).long().clamp(max=choices - 1)


@cache
def _operations(magnitude: int, height: int, width: int) -> list[Operation]:
    """Torchvision's operations in its order, each with a positive and then a negative sign."""
    from torchvision.transforms.v2 import functional as V

    level = magnitude / MAX_MAGNITUDE

    def moved(transform: Callable[..., Tensor], **settings: object) -> Operation:
        # Nearest-neighbour warps only move pixels. Warping their numbers once gives a look-up table,
        # which is faster than sampling and the same on every device.
        numbers = torch.arange(1, height * width + 1, dtype=torch.float32).reshape(1, height, width)
        table = transform(numbers, **settings).flatten().long()
        on = cache(table.to)
        return lambda x: F.pad(x.flatten(2), (1, 0)).index_select(2, on(x.device)).reshape(x.shape)

    def signed(amount: float) -> list[Operation]:
        shear = math.degrees(math.atan(0.3 * amount))
        right, down = (int(150 / 331 * side * amount) for side in (width, height))
        factor = 1 + 0.9 * amount
        plain = {"angle": 0.0, "scale": 1.0}
        return [
            lambda x: x,
            moved(V.affine, translate=[0, 0], shear=[shear, 0.0], center=[0, 0], **plain),
            moved(V.affine, translate=[0, 0], shear=[0.0, shear], center=[0, 0], **plain),
            moved(V.affine, translate=[right, 0], shear=[0.0, 0.0], **plain),
            moved(V.affine, translate=[0, down], shear=[0.0, 0.0], **plain),
            moved(V.rotate, angle=30 * amount),
            lambda x: V.adjust_brightness(x, factor),
            lambda x: V.adjust_saturation(x, factor),
            lambda x: V.adjust_contrast(x, factor),
            lambda x: V.adjust_sharpness(x, factor),
            lambda x: V.posterize(x, round(8 - 4 * level)),
            lambda x: V.solarize(x, 1 - level),
            V.autocontrast,
            V.equalize,
        ]

    return [operation for pair in zip(signed(level), signed(-level), strict=True) for operation in pair]
