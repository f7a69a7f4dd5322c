"""A task sequence whose relations are known."""

from pathlib import Path

import numpy as np
import torch.nn.functional as F
from torchvision.datasets import FashionMNIST

from cltune.data import Benchmark

TASKS, FAMILIES, CLASSES, SIDE = 9, 3, 10, 14


def families(root: Path) -> Benchmark:
    """Each task has its own ninth of Fashion-MNIST. Tasks t, t + 3 and t + 6 share one pixel permutation."""
    generator = np.random.default_rng(0)
    permutations = np.stack([generator.permutation(SIDE * SIDE) for _ in range(FAMILIES)])
    arrays = []
    for train in (True, False):
        images = FashionMNIST(root, train, download=True)
        x = F.adaptive_avg_pool2d(images.data / 255, SIDE).flatten(1).numpy()
        task = np.arange(len(x)) % TASKS
        arrays += [
            np.take_along_axis(x, permutations[task % FAMILIES], 1),
            task * CLASSES + images.targets.numpy(),
        ]
    x_train, y_train, x_test, y_test = arrays
    return Benchmark(x_train, y_train, x_test, y_test, tuple(map(str, range(TASKS * CLASSES))))
