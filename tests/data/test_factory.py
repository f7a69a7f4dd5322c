import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from cltune.data import Benchmark, spill
from cltune.data.factory import as_benchmark
from cltune.errors import OptionError

X = np.random.default_rng(0).integers(0, 256, (30, 3, 6, 8), dtype=np.uint8)
Y = np.arange(30) % 3
TENSORS = TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))


class Indexed:
    """Never raises IndexError, like many hand-written datasets."""

    def __init__(self, example):
        self.example = example

    def __len__(self):
        return 30

    def __getitem__(self, index):
        return self.example(index % 30)


class Streamed(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "dataset",
    [
        TENSORS,
        Streamed(),
        Indexed(lambda row: (Image.fromarray(X[row].transpose(1, 2, 0)), "abc"[Y[row]])),
        Indexed(lambda row: (X[row].transpose(1, 2, 0), np.array([Y[row] + 1]), "extra")),
    ],
)
def test_datasets_of_any_kind(dataset):
    for made in ((dataset, dataset), {"train": dataset, "test": dataset}):
        data = as_benchmark(made)
        assert data.x_train.dtype == np.uint8
        assert np.array_equal(data.x_train, X)
        assert data.y_train.tolist() == data.y_test.tolist() == Y.tolist()


def test_one_dataset_is_split_and_spills_to_disk(monkeypatch):
    in_memory = as_benchmark(TENSORS)
    assert np.bincount(in_memory.y_test).tolist() == [2, 2, 2]
    labels = {x.tobytes(): y for x, y in zip(X, Y, strict=True)}
    assert [labels.pop(x.tobytes()) for x in in_memory.x_train] == in_memory.y_train.tolist()
    assert [labels.pop(x.tobytes()) for x in in_memory.x_test] == in_memory.y_test.tolist()
    monkeypatch.setattr(spill, "MEMORY_LIMIT", 500)
    spilled = as_benchmark(TENSORS)
    assert isinstance(spilled.x_train, np.memmap)
    assert spilled.fingerprint == in_memory.fingerprint


def test_normalised_tensors_keep_their_values():
    x = torch.linspace(-2, 2, 120).reshape(30, 4)
    dataset = TensorDataset(x, torch.from_numpy(Y))
    data = as_benchmark((Subset(dataset, range(20)), Subset(dataset, range(20, 30))))
    assert np.array_equal(np.concatenate([data.x_train, data.x_test]), x.numpy())


def test_pictures_of_mixed_size_and_mode():
    grey = Indexed(lambda row: (Image.new("L", (10, 10 + row), row), Y[row]))
    red = Indexed(lambda row: (Image.new("RGB", (12, 10), "red"), Y[row]))
    data = as_benchmark((grey, red))
    assert data.input_shape == (1, 10, 10)
    assert (data.x_train == np.arange(30)[:, None, None, None]).all()
    assert data.x_test[0, :, 5, 5].tolist() == [76]
    assert as_benchmark((red, grey)).x_train[0, :, 5, 5].tolist() == [255, 0, 0]


def test_a_standard_benchmark_is_neither_copied_nor_rescaled():
    x = X.astype(np.float32)
    given = Benchmark(x, Y, x, Y, ("z", "y", "x"), leading=1, digest="mine")
    data = as_benchmark(given)
    assert data.x_train is x
    assert (data.classes, data.fingerprint) == (given.classes, given.fingerprint)


@pytest.mark.parametrize("y", [Y.tolist(), Y + 1, np.array(["z", "y", "x"])[Y], Y[:, None] * 1.0])
def test_a_loosely_made_benchmark_is_put_in_order(y):
    x = X.transpose(0, 2, 3, 1)
    data = as_benchmark(Benchmark(x, y, x, y, ["z", "y", "x"]))
    assert data.classes == ("z", "y", "x")
    assert data.fingerprint == Benchmark(X, Y, X, Y, data.classes).fingerprint


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (None, "the dataset is of type NoneType"),
        ((X, Y), "the training dataset is of type ndarray"),
        (DataLoader(TENSORS), "of type DataLoader"),
        ({"train": TENSORS, "val": TENSORS}, "returned the keys 'train', 'val'"),
        ((TENSORS, []), "the test dataset is empty"),
        (Indexed(lambda row: X[row]), "example 0 of the dataset is not a pair"),
        (Indexed(lambda row: (X[row], 1 // (20 - row))), "example 20 of the dataset: ZeroDivisionError"),
        (Indexed(lambda row: (X[row, :, : 6 - row // 29], 0)), r"example 29 .* shape \(3, 5, 8\)"),
        (Indexed(lambda row: (torch.rand(4), Y[row])), "differs each time it is read"),
        (Benchmark(X, Y, X, Y, ("a", "b")), "do not match its classes"),
        (Benchmark(X, Y, X, Y, ("a", "b", "c", "d")), "without training examples: 'd'"),
        (Benchmark(X, Y, X, Y, ("a", "b", "a")), "more than once: 'a'"),
        (Benchmark(X, Y, X, Y[:5], ("a", "b", "c")), "y_test has 5 labels for 30 examples"),
        (Benchmark(X, Y, X, Y, ("a", "b", "c"), leading=3), "leading must be below"),
        (Benchmark(np.float32(X), Y, np.float32(X * np.nan), Y, ("a", "b", "c")), "x_test has the value nan"),
    ],
)
def test_bad_results_are_named(made, message):
    with pytest.raises(OptionError, match=message):
        as_benchmark(made)
