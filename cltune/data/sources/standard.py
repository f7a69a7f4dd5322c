"""The standard data sets. Each function's arguments are its keys in a study's [data] table."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cltune.data.benchmark import Benchmark
from cltune.data.division import DEFAULT_TEST_SHARE, held_for_testing, held_out_text
from cltune.data.resize import resized
from cltune.data.sources.cifar import CIFAR10, CIFAR100, load_cifar
from cltune.data.sources.idx import FASHION, MNIST, load_idx
from cltune.data.sources.imagenet import IMAGENET_R, MINI_IMAGENET, load_imagenet
from cltune.options import Fraction, Side

DEFAULT_ROOT = Path("data")


def digits(size: Side | None = None, test: Fraction = DEFAULT_TEST_SHARE) -> Benchmark:
    """scikit-learn's 1,797 handwritten digits, 8×8. Needs no download."""
    # Read where scikit-learn keeps them, as importing it would cost every process seconds.
    package = find_spec("sklearn")
    assert package and package.origin
    table = np.loadtxt(Path(package.origin).with_name("datasets") / "data" / "digits.csv.gz", delimiter=",")
    x, y = (table[:, :-1].reshape(-1, 1, 8, 8) / 16).astype(np.float32), table[:, -1].astype(np.int64)
    held = held_for_testing([str(label) for label in y], test, None, "digits")
    return resized(
        Benchmark(x[~held], y[~held], x[held], y[held], tuple("0123456789"), test_source=held_out_text(test)),
        size,
    )


def mnist(
    root: Path = DEFAULT_ROOT, size: Side | None = None, pad: bool = False, download: bool = True
) -> Benchmark:
    """MNIST, 28×28, from idx files."""
    data = load_idx(MNIST, root, download)
    return resized(_padded(data) if pad else data, size)


def fashion_mnist(
    root: Path = DEFAULT_ROOT, size: Side | None = None, pad: bool = False, download: bool = True
) -> Benchmark:
    """Fashion-MNIST, 28×28, from idx files."""
    data = load_idx(FASHION, root, download)
    return resized(_padded(data) if pad else data, size)


def cifar10(root: Path = DEFAULT_ROOT, size: Side | None = None, download: bool = True) -> Benchmark:
    """CIFAR-10, 32×32, from its python batches."""
    return resized(load_cifar(CIFAR10, root, download), size)


def cifar100(root: Path = DEFAULT_ROOT, size: Side | None = None, download: bool = True) -> Benchmark:
    """CIFAR-100, 32×32, from its python batches."""
    return resized(load_cifar(CIFAR100, root, download), size)


def cifar10_100(root: Path = DEFAULT_ROOT, size: Side | None = None, download: bool = True) -> Benchmark:
    """CIFAR-10 as the first task, then CIFAR-100 divided among the others."""
    first, rest = cifar10(root, size, download), cifar100(root, size, download)
    leading = len(first.classes)
    return Benchmark(
        np.concatenate([first.x_train, rest.x_train]),
        np.concatenate([first.y_train, rest.y_train + leading]),
        np.concatenate([first.x_test, rest.x_test]),
        np.concatenate([first.y_test, rest.y_test + leading]),
        first.classes + rest.classes,
        leading=leading,
    )


def mini_imagenet(root: Path = DEFAULT_ROOT, size: Side = 84, test: Fraction | None = None) -> Benchmark:
    """Mini-ImageNet's 100 classes, 84×84, from class folders or images/ with csv files."""
    return load_imagenet(MINI_IMAGENET, root, size, test)


def imagenet_r(root: Path = DEFAULT_ROOT, size: Side = 224, test: Fraction | None = None) -> Benchmark:
    """ImageNet-R's 200 classes, 224×224, from class folders."""
    return load_imagenet(IMAGENET_R, root, size, test)


def _padded(data: Benchmark) -> Benchmark:
    border = ((0, 0), (0, 0), (2, 2), (2, 2))
    return replace(data, x_train=np.pad(data.x_train, border), x_test=np.pad(data.x_test, border))
