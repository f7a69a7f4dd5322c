"""Brings a batch of images to the size that a network expects."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Resize:
    """One resize, and then a central crop to `size`, as (height, width).

    crop: the share of the shorter side that is kept. squash: give up the aspect ratio, and not the long side.
    """

    size: tuple[int, ...]
    mode: str = "bicubic"
    crop: float = 1.0
    squash: bool = False

    def changes(self, shape: tuple[int, ...]) -> bool:
        return tuple(shape[-2:]) != self.size or self._scaled(shape) != self.size

    def __call__(self, x: Tensor) -> Tensor:
        if (scaled := self._scaled(x.shape)) != x.shape[2:]:
            low, high = x.amin((1, 2, 3), keepdim=True), x.amax((1, 2, 3), keepdim=True)
            # With antialiasing, torch's filters are Pillow's. The bicubic one overshoots, which Pillow clips.
            smooth = self.mode == "bicubic" or x.shape[2] > scaled[0] or x.shape[3] > scaled[1]
            x = F.interpolate(x, scaled, mode=self.mode, antialias=smooth)
            x = x.clamp(low.clamp(max=0), high.clamp(min=1)) if self.mode == "bicubic" else x
        top, left = (round((whole - kept) / 2) for whole, kept in zip(scaled, self.size, strict=True))
        return x[:, :, top : top + self.size[0], left : left + self.size[1]]

    def _scaled(self, shape: tuple[int, ...]) -> tuple[int, int]:
        (height, width), (rows, columns) = shape[-2:], (int(side / self.crop) for side in self.size)
        if self.squash:
            return rows, columns
        if height * columns <= width * rows:
            return rows, rows * width // height
        return columns * height // width, columns
