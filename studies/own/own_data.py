"""A data factory: it returns a training and a test dataset, here of noisy stripes at several angles."""

import math

import torch
from torch import Tensor
from torch.utils.data import Dataset

SIDE = 12


class Stripes(Dataset):
    def __init__(self, angles: int, examples: int, noise: float, seed: int) -> None:
        # Its own generator, because every process must build the same data.
        generator = torch.Generator().manual_seed(seed)
        self.degrees = (torch.arange(angles) * 180 // angles).repeat(examples)
        radians = self.degrees.view(-1, 1, 1) * math.pi / 180
        rows, columns = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
        phases = 2 * math.pi * torch.rand(radians.shape, generator=generator)
        waves = torch.sin(rows * radians.cos() + columns * radians.sin() + phases)
        self.images = waves + noise * torch.randn(waves.shape, generator=generator)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, str]:
        return self.images[index][None], f"{self.degrees[index]} degrees"


def stripes(angles: int = 6, noise: float = 0.5) -> tuple[Dataset, Dataset]:
    return Stripes(angles, 100, noise, seed=0), Stripes(angles, 50, noise, seed=1)
