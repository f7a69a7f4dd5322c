import gzip
import hashlib
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from socket import create_server

import numpy as np
import pytest
from PIL import Image

from cltune import options, registry
from cltune.data.factory import as_benchmark
from cltune.data.sources import standard
from cltune.errors import OptionError
from cltune.support import coercion

MNIST_LABELS = [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
FASHION_LABELS = [9, 0, 0, 3, 0, 2, 7, 2, 5, 5]
IDX_PIXELS = np.random.default_rng(0).integers(0, 256, (10, 28, 28), dtype=np.uint8)
CIFAR_PIXELS = np.random.default_rng(0).integers(0, 256, (12, 3, 32, 32), dtype=np.uint8)


def write_idx(folder, labels, rename=str, pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 10), ("t10k", 4)):
        images = struct.pack(">4I", 2051, count, 28, 28) + IDX_PIXELS[:count].tobytes()
        (folder / rename(f"{split}-images-idx3-ubyte")).write_bytes(pack(images))
        targets = struct.pack(">2I", 2049, count) + bytes(labels[:count])
        (folder / rename(f"{split}-labels-idx1-ubyte")).write_bytes(pack(targets))


def python2_pickle(batch):
    """Writes a batch as Python 2 and numpy 1 did: every string is a byte string."""

    def text(value):
        return b"T" + struct.pack("<i", len(value)) + value

    def encode(value):
        if isinstance(value, str):
            return text(value.encode())
        if isinstance(value, int):
            return b"J" + struct.pack("<i", value)
        if isinstance(value, list):
            return b"](" + b"".join(map(encode, value)) + b"e"
        return (
            b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01"
            + b"".join(map(encode, value.shape))
            + b"\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
            + 2 * encode(-1)
            + b"K\x00tb\x89"
            + text(value.tobytes())
            + b"tb"
        )

    return b"\x80\x02}(" + b"".join(encode(key) + encode(value) for key, value in batch.items()) + b"u."


def write_cifar(root, dump=pickle.dumps):
    rows = CIFAR_PIXELS.reshape(12, -1)
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    files = {
        f"cifar-10-batches-py/{name}": {"data": rows[2 * index : 2 * index + 2], "labels": [1, 0]}
        for index, name in enumerate(names)
    } | {
        "cifar-10-batches-py/batches.meta": {"label_names": ["airplane", "automobile"]},
        "cifar-100-python/train": {"data": rows[:3], "fine_labels": [2, 0, 1], "coarse_labels": [0, 0, 0]},
        "cifar-100-python/test": {"data": rows[3:6], "fine_labels": [0, 1, 2]},
        "cifar-100-python/meta": {"fine_label_names": ["apple", "baby", "train"]},
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(dump(content))


def pack_cifar10(root):
    write_cifar(root / "unpacked")
    with tarfile.open(root / "cifar-10-python.tar.gz", "w:gz") as archive:
        archive.add(root / "unpacked/cifar-10-batches-py", "cifar-10-batches-py")
    shutil.rmtree(root / "unpacked")
    return root / "cifar-10-python.tar.gz"


def assert_is_small_cifar10(data):
    assert np.array_equal(data.x_train, CIFAR_PIXELS[:10])
    assert np.array_equal(data.x_test, CIFAR_PIXELS[10:])
    assert data.y_train.tolist() == [1, 0] * 5
    assert data.classes == ("airplane", "automobile")


def test_sources_import_no_torch():
    code = "import sys, cltune.data.sources.standard, cltune.data.factory; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("reference", [r for name, r in registry.BUILT_IN["data"].items() if name != "table"])
def test_every_source_checks_its_size(reference, tmp_path):
    source = registry.import_attribute(reference)
    given = {"root": "here"} if options.accepts(source, "root") else {}
    assert coercion.resolve(source, given | {"size": "16"}, "data", tmp_path)["size"] == 16
    with pytest.raises(OptionError, match=r"data\.size: must be greater than or equal to 1"):
        coercion.resolve(source, given | {"size": 0}, "data", tmp_path)


def test_digits_holds_out_a_fifth_of_every_class():
    data = standard.digits()
    assert (data.x_train.shape, data.x_test.shape) == ((1438, 1, 8, 8), (359, 1, 8, 8))
    assert (data.x_train.dtype, data.x_train.min(), data.x_train.max()) == (np.float32, 0, 1)
    assert np.bincount(data.y_test).tolist() == [36, 36, 35, 37, 36, 36, 36, 36, 35, 36]
    assert not {image.tobytes() for image in data.x_train} & {image.tobytes() for image in data.x_test}
    # Stored runs are found by this value, so it must not drift.
    assert data.fingerprint == as_benchmark(data).fingerprint == "9891713b85d2f4bd06339f19eaf50628"


def test_real_fashion_mnist(fashion_root):
    data = standard.fashion_mnist(fashion_root, download=False)
    assert (data.x_train.shape, data.x_test.shape) == ((60000, 1, 28, 28), (10000, 1, 28, 28))
    assert np.bincount(data.y_train).tolist() == [6000] * 10
    assert data.x_train.mean() / 255 == pytest.approx(0.2860, abs=1e-4)
    with pytest.raises(OptionError, match="holds Fashion-MNIST, not MNIST"):
        standard.mnist(fashion_root, download=False)


@pytest.mark.slow
def test_real_cifar10(shared, tmp_path):
    subprocess.run([sys.executable, shared / "data/unpack.py", "cifar10", "batches", tmp_path], check=True)
    data = standard.cifar10(tmp_path, download=False)
    assert np.bincount(data.y_train).tolist() == [5000] * 10
    assert data.x_train.mean((0, 2, 3)) / 255 == pytest.approx([0.4914, 0.4822, 0.4465], abs=1e-4)
    first_cat = np.asarray(Image.open(shared / "data/cifar10/test/cat.webp").convert("RGB"))[:32, :32]
    cats = data.x_test[data.y_test == data.classes.index("cat")]
    assert (cats == first_cat.transpose(2, 0, 1)).all((1, 2, 3)).any()


@pytest.mark.parametrize(
    ("folder", "rename", "pack"),
    [
        (".", str, bytes),
        ("MNIST/raw", "{}.gz".format, gzip.compress),
        ("mnist", lambda name: name.replace("-idx", ".idx"), bytes),
        ("raw", lambda name: f"{name}.gz".upper(), bytes),
    ],
)
def test_idx_layouts(tmp_path, folder, rename, pack):
    write_idx(tmp_path / folder, MNIST_LABELS, rename, pack)
    data = standard.mnist(tmp_path, download=False)
    assert np.array_equal(data.x_train[:, 0], IDX_PIXELS)
    assert (data.y_train.tolist(), data.y_test.tolist()) == (MNIST_LABELS, MNIST_LABELS[:4])


@pytest.mark.parametrize("mnist_folder", [".", "MNIST/raw"])
def test_mnist_and_fashion_mnist_share_a_root(tmp_path, mnist_folder):
    write_idx(tmp_path / mnist_folder, MNIST_LABELS)
    with pytest.raises(OptionError, match=r"holds MNIST, not Fashion|Fashion-MNIST is not in"):
        standard.fashion_mnist(tmp_path, download=False)
    write_idx(tmp_path / "FashionMNIST/raw", FASHION_LABELS)
    assert standard.mnist(tmp_path, download=False).y_train.tolist() == MNIST_LABELS
    assert standard.fashion_mnist(tmp_path, download=False).y_train.tolist() == FASHION_LABELS


def test_pad_centres_the_digit_in_32_pixels(tmp_path):
    write_idx(tmp_path, MNIST_LABELS)
    x = standard.mnist(tmp_path, pad=True, download=False).x_train
    assert x.shape == (10, 1, 32, 32)
    assert np.array_equal(x[:, 0, 2:30, 2:30], IDX_PIXELS)
    assert x.sum() == IDX_PIXELS.sum()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "announces 3,136 values and holds 3,135"),
        (lambda content: gzip.compress(content)[:-30], "truncated"),
        (lambda content: b"<html>Not found</html>", "not an idx3 file"),
        (lambda content: b"", "not an idx3 file"),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, damage, message):
    write_idx(tmp_path, MNIST_LABELS)
    path = tmp_path / "t10k-images-idx3-ubyte"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(OptionError, match=f"{path.name}.*{message}"):
        standard.mnist(tmp_path, download=False)
    path.unlink()
    with pytest.raises(OptionError, match=f"lacks {path.name}"):
        standard.mnist(tmp_path, download=False)


@pytest.mark.parametrize(
    "dump",
    [
        python2_pickle,
        *(partial(pickle.dumps, protocol=protocol) for protocol in (2, 4, 5)),
        lambda batch: pickle.dumps({key.encode(): value for key, value in batch.items()}),
    ],
)
def test_cifar_pickles_of_every_age(tmp_path, dump):
    write_cifar(tmp_path, dump)
    assert_is_small_cifar10(standard.cifar10(tmp_path, download=False))
    assert_is_small_cifar10(standard.cifar10(tmp_path / "cifar-10-batches-py", download=False))


def test_cifar_is_read_from_its_archive(tmp_path):
    archive = pack_cifar10(tmp_path)
    assert_is_small_cifar10(standard.cifar10(tmp_path, download=False))
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(OptionError, match=r"cifar-10-python\.tar\.gz is truncated"):
        standard.cifar10(tmp_path, download=False)


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar(tmp_path)
    (tmp_path / "cifar-10-batches-py/data_batch_3").write_bytes(pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(OptionError, match=r"data_batch_3 .*mkdir, which was refused"):
        standard.cifar10(tmp_path, download=False)
    assert not (tmp_path / "ran").exists()


def test_cifar10_100_puts_cifar10_first(tmp_path):
    write_cifar(tmp_path)
    data = as_benchmark(standard.cifar10_100(tmp_path, download=False))
    assert (data.classes, data.leading) == (("airplane", "automobile", "apple", "baby", "train"), 2)
    assert data.y_train.tolist() == [1, 0] * 5 + [4, 2, 3]
    assert np.array_equal(data.x_test, CIFAR_PIXELS[[10, 11, 3, 4, 5]])


@pytest.mark.parametrize("size", [16, 12])
def test_size_averages_over_areas(tmp_path, size):
    write_cifar(tmp_path)
    fine = CIFAR_PIXELS[:10].repeat(3, axis=2).repeat(3, axis=3)
    expected = fine.reshape(10, 3, size, 96 // size, size, 96 // size).mean((3, 5)).round()
    x = standard.cifar10(tmp_path, size, download=False).x_train
    assert x.dtype == np.uint8
    assert np.array_equal(x, expected)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder, and the loopback address that serves it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_mnist_is_downloaded_once_from_the_mirror_that_works(tmp_path, served, monkeypatch):
    folder, address = served
    write_idx(folder, MNIST_LABELS, "{}.gz".format, gzip.compress)
    monkeypatch.setattr("torchvision.datasets.MNIST.mirrors", [f"{address}gone/", address])
    monkeypatch.setattr("torchvision.datasets.MNIST.resources", [(f.name, md5(f)) for f in folder.iterdir()])
    assert standard.mnist(tmp_path / "data").y_train.tolist() == MNIST_LABELS
    shutil.rmtree(folder)
    assert standard.mnist(tmp_path / "data").y_train.tolist() == MNIST_LABELS
    assert (tmp_path / "data/MNIST/raw/train-images-idx3-ubyte.gz").exists()


def test_a_bad_cifar_download_leaves_nothing_in_the_way_of_the_next(tmp_path, served, monkeypatch):
    folder, address = served
    archive = pack_cifar10(folder)
    monkeypatch.setattr("torchvision.datasets.CIFAR10.url", address + archive.name)
    with pytest.raises(OptionError, match=r"Put the folder cifar-10-batches-py .* failed: .*corrupted"):
        standard.cifar10(tmp_path / "data")
    monkeypatch.setattr("torchvision.datasets.CIFAR10.tgz_md5", md5(archive))
    assert_is_small_cifar10(standard.cifar10(tmp_path / "data"))


def test_a_silent_server_ends_in_advice(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("cltune.support.downloads.PATIENCE_SECONDS", 0.1)
    with create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        monkeypatch.setattr("torchvision.datasets.FashionMNIST.mirrors", [address])
        start = time.monotonic()
        with pytest.raises(OptionError, match=r"Put train-images-idx3-ubyte, .* timed out"):
            standard.fashion_mnist(tmp_path)
    assert time.monotonic() - start < 5
