import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from cltune.data import spill
from cltune.data.sources.arrays import npz, tensors
from cltune.data.sources.table import table
from cltune.errors import OptionError

X = np.random.default_rng(0).integers(0, 256, (12, 3, 6, 8), dtype=np.uint8)
Y = np.arange(12) % 3


@pytest.fixture
def load(tmp_path):
    def load(x=X, y=Y, size=None, test=None, **changes):
        arrays = {"x_train": x[:9], "y_train": y[:9], "x_test": x[9:], "y_test": y[9:]} | changes
        np.savez(
            tmp_path / "data.npz", **{name: value for name, value in arrays.items() if value is not None}
        )
        return npz(tmp_path / "data.npz", size, test)

    return load


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (Y + 1, ("1", "2", "3")),
        (np.array([-1, 2, 10])[Y], ("-1", "2", "10")),
        (np.array(["2", "10", "100"])[Y], ("2", "10", "100")),
        (np.array([b"ant", b"Bee", b"cat"])[Y], ("ant", "Bee", "cat")),
        (np.array(["c1", "c2", "c10"])[Y], ("c1", "c2", "c10")),
        (Y.astype(np.float32), ("0", "1", "2")),
        (Y[:, None].astype(np.uint8), ("0", "1", "2")),
        (np.eye(3)[Y], ("0", "1", "2")),
    ],
)
def test_labels_of_any_kind(load, y, classes):
    data = load(y=y)
    assert data.classes == classes
    assert data.y_train.dtype == np.int64
    assert [*data.y_train, *data.y_test] == Y.tolist()


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (X, X),
        (X.transpose(0, 2, 3, 1), X),
        (np.asfortranarray(X), X),
        (X[:, 0], X[:, :1]),
        (X[:, 0, :, :, None], X[:, :1]),
        (X.astype(np.int64), X),
        (X.astype(">f8"), X),
        (X.reshape(12, -1).astype(np.float32), X.reshape(12, -1)),
        (X / 255, np.float32(X / 255)),
        (X * 0.9, np.float32(X * 0.9 / 255)),
        (X.astype(np.uint16) * 257, np.float32(X / 255)),
        (X - 128.0, np.float32(X - 128.0)),
        (X > 99, np.float32(X > 99)),
        (X.reshape(12, -1) * 0.9, np.float32(X.reshape(12, -1) * 0.9)),
        (X.reshape(12, -1).astype(int) % 5, np.float32(X.reshape(12, -1) % 5)),
        (X.reshape(12, 6, 6, 4), X.reshape(12, 6, 6, 4).transpose(0, 3, 1, 2)),
    ],
)
def test_inputs_of_any_layout_and_type(load, x, expected):
    data = load(x=x)
    assert data.x_train.dtype == data.x_test.dtype == expected.dtype
    assert data.x_train.flags.c_contiguous
    assert np.array_equal(np.concatenate([data.x_train, data.x_test]), expected)


@pytest.mark.parametrize("x_test", [X[9:], X[9:].astype(float)])
def test_splits_end_on_one_scale_when_only_one_was_divided(load, x_test):
    data = load(x=X / 255, x_test=x_test)
    assert np.array_equal(np.concatenate([data.x_train, data.x_test]), np.float32(X / 255))


def test_dark_test_images_take_the_training_scale(load):
    data = load(x=X.astype(float), x_test=X[9:] // 4.0)
    assert np.array_equal(data.x_test, X[9:] // 4)
    assert data.x_test.dtype == np.uint8


def test_sorted_data_without_a_test_split_is_split_per_class(tmp_path):
    y = np.repeat(["a", "b", "c"], [20, 8, 2])
    np.savez(tmp_path / "all.npz", X=np.arange(30.0)[:, None], y=y)
    data = npz(tmp_path / "all.npz", test=0.25)
    assert (np.bincount(data.y_train).tolist(), np.bincount(data.y_test).tolist()) == ([15, 6, 1], [5, 2, 1])
    rows = np.concatenate([data.x_train, data.x_test])[:, 0].astype(int)
    assert sorted(rows) == list(range(30))
    assert [data.classes[label] for label in (*data.y_train, *data.y_test)] == y[rows].tolist()


def test_validation_arrays_join_the_training_data_and_classes_name_the_labels(load):
    data = load(val_images=X[:2], val_labels=Y[:2], classes=["z", "y", "x"], notes=np.array([{}]))
    assert np.array_equal(data.x_train, X[[*range(9), 0, 1]])
    assert (data.y_train.tolist(), data.classes) == ([0, 1, 2] * 3 + [0, 1], ("z", "y", "x"))


def test_size_takes_the_central_square(load):
    expected = X[:9, :, :, 1:7].reshape(9, 3, 3, 2, 3, 2).mean((3, 5)).round()
    assert np.array_equal(load(size=3).x_train, expected)


def test_size_enlarges_as_pillow_does(load):
    images = [Image.fromarray(x[:, :, 1:7].transpose(1, 2, 0)) for x in X[:9]]
    expected = np.stack([image.resize((20, 20), Image.Resampling.BICUBIC) for image in images])
    assert np.array_equal(load(size=20).x_train, expected.transpose(0, 3, 1, 2))
    floats, fine = load(x=X / 255, size=20).x_train, torch.tensor(X[:9, :, :, 1:7] / 255)
    expected = torch.nn.functional.interpolate(fine, 20, mode="bicubic", antialias=True).clamp(0, 1)
    np.testing.assert_allclose(floats, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_safetensors_are_read(tmp_path, dtype):
    x = torch.linspace(-1, 1, 72).view(12, 6).to(dtype)
    for split, rows in (("train", slice(9)), ("test", slice(9, None))):
        save_file(
            {"features": x[rows].clone(), "labels": torch.tensor(Y[rows])}, tmp_path / f"{split}.safetensors"
        )
    data = tensors(tmp_path)
    assert np.array_equal(np.concatenate([data.x_train, data.x_test]), x.float())
    assert [*data.y_train, *data.y_test] == Y.tolist()
    (tmp_path / "train.safetensors").write_bytes(b"cut short")
    with pytest.raises(OptionError, match=r"cannot read .*train\.safetensors"):
        tensors(tmp_path / "train.safetensors")


@pytest.mark.parametrize(
    ("read", "name", "content", "message"),
    [
        (tensors, "f.h5", b"\x89HDF\r\n", "f.h5: .* Write it with numpy.savez or torch.save"),
        (tensors, "f.npz", b"MATLAB 5.0", "f.npz: .* Write it with numpy.savez or torch.save"),
        (tensors, "f.parquet", b"PAR1", 'f.parquet .* Set data.name = "table"'),
        (table, "f.safetensors", b"", 'f.safetensors .* Set data.name = "tensors"'),
        (table, "f.jsonl", b'{"label": 1, "x": 2}', "f.jsonl: .* must be a CSV or Parquet file"),
        (table, "f.csv", "x,label\n1,é".encode("cp1252"), "f.csv: line 2 is not UTF-8 text. Save the"),
    ],
)
def test_another_format_is_refused_with_advice(tmp_path, read, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OptionError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("values", "reply"),
    [
        (np.linspace(0, 1, 62), "refused"),
        (np.arange(15, 46) / 10, "refused"),
        (np.arange(18, 49), "warned"),
        (np.array([0.5, 1.5]), "warned"),
        (np.arange(31), "taken"),
    ],
)
def test_quantities_are_not_taken_for_classes_in_silence(tmp_path, values, reply):
    np.savez(file := tmp_path / "all.npz", x=np.eye(62), y=np.resize(values, 62))
    if reply == "refused":
        with pytest.raises(OptionError, match=r"continuous target has\. cltune only classifies"):
            npz(file)
    else:
        assert ["only classifies" in text for text in npz(file).warnings] == (
            [True] if reply == "warned" else []
        )


def test_large_conversions_go_to_disk(load, monkeypatch, cache):
    expected = load().fingerprint
    monkeypatch.setattr(spill, "MEMORY_LIMIT", 200)
    monkeypatch.setattr(spill, "CHUNK_VALUES", 200)
    data = load(x=X.transpose(0, 2, 3, 1))
    assert isinstance(data.x_train, np.memmap)
    assert data.fingerprint == expected
    assert not list(cache.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.where(np.arange(12)[:, None] == 4, np.nan, 1.0)}, "x_train in .* value nan in example 4"),
        ({"x": np.full((12, 2), 1e300)}, r"value 1e\+300 in example 0"),
        ({"y": np.where(np.arange(12) == 10, np.nan, Y)}, "y_test in .* NaN label at index 1"),
        ({"y": Y.astype(object)}, "y_train in .* pickled objects"),
        ({"y": np.ones((12, 3))}, "one label or one one-hot row"),
        ({"y": Y * 0}, "at least two classes"),
        ({"y_test": [0, 1, 7]}, "test classes with no training examples: '7'"),
        ({"y_train": Y[:8]}, "9 examples, but y_train in .* 8 labels"),
        ({"y_test": None}, "has x_test, but no y_test"),
        ({"x_test": X[9:, :, :5]}, r"x_test in .* shape \(3, 5, 8\)"),
        ({"x_test": X[9:] / 128 - 1}, "Prepare both in the same way"),
        ({"x_test": X[:0], "y_test": Y[:0]}, "one or more examples"),
        ({"x": X.astype(str)}, "must hold real numbers"),
        ({"x_test": None, "y_test": None, "y_train": [0] * 8 + [5]}, "too few to split .* '5'"),
        ({"test": 0.1}, "data.test: would be ignored"),
        ({"x": X.reshape(12, -1), "size": 4}, "data.size: applies to images"),
    ],
)
def test_bad_arrays_are_named(load, changes, message):
    with pytest.raises(OptionError, match=message):
        load(**changes)


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "data.npz"
    with pytest.raises(OptionError, match="there is no file"):
        npz(path)
    np.savez(path, X, Y)
    with pytest.raises(OptionError, match="but holds 'arr_0', 'arr_1'"):
        npz(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(OptionError, match=r"cannot read .*data\.npz"):
        npz(path)
