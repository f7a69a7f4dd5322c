"""A long task sequence whose relations are known."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.datasets import FashionMNIST
from torchvision.transforms.functional import InterpolationMode, rotate

from cltune.data import Benchmark

TASKS, FAMILIES, CLASSES, SIDE = 18, 6, 10, 14


def families(root: Path) -> Benchmark:
    """Each task has its own part of Fashion-MNIST. Tasks t, t + 6 and t + 12 form a family."""
    arrays = []
    for train in (True, False):
        images = FashionMNIST(root, train, download=True)
        x = F.adaptive_avg_pool2d(images.data / 255, SIDE)
        parts = [changed(x[task::TASKS], task) for task in range(TASKS)]
        labels = [task * CLASSES + images.targets[task::TASKS] for task in range(TASKS)]
        arrays += [torch.cat(parts).numpy(), torch.cat(labels).numpy()]
    x_train, y_train, x_test, y_test = arrays
    return Benchmark(x_train, y_train, x_test, y_test, tuple(map(str, range(TASKS * CLASSES))))


def pairs(root: Path) -> Benchmark:
    """The first twelve of those tasks, two of each family. An order shuffles these tasks, not classes."""
    data, count = families(root), 2 * FAMILIES
    train, test = (y < count * CLASSES for y in (data.y_train, data.y_test))
    task_train, y_train = np.divmod(data.y_train[train], CLASSES)
    task_test, y_test = np.divmod(data.y_test[test], CLASSES)
    arrays = data.x_train[train], y_train, data.x_test[test], y_test
    return Benchmark(*arrays, data.classes[:CLASSES], task_train=task_train, task_test=task_test)


def changed(x: torch.Tensor, task: int) -> torch.Tensor:
    """Every second family shares a pixel permutation. The others are rotations within 20° of one another."""
    member, family = divmod(task, FAMILIES)
    if family % 2:
        return x.flatten(1)[:, np.random.default_rng(family).permutation(SIDE * SIDE)]
    return rotate(x, 60 * family + 10 * member, InterpolationMode.BILINEAR).flatten(1)
