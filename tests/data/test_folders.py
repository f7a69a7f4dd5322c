import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cltune.data.factory import as_benchmark
from cltune.data.sources import images
from cltune.data.sources.folders import folders
from cltune.data.sources.split_files import own_split
from cltune.data.sources.standard import imagenet_r, mini_imagenet
from cltune.errors import CltuneError, OptionError
from cltune.spec import InputOptions


def paint(path, value, size=(8, 8), mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, value).convert(mode).save(path, "PNG")


def tree(root, classes=("cat", "dog"), count=5, start=0):
    """Image i of class c is uniformly start + 10c + i, so a pixel tells which file it came from."""
    for position, name in enumerate(classes):
        for index in range(count):
            paint(root / name / f"{index}.png", start + 10 * position + index)
    return root


def shades(x):
    return x[:, 0, 0, 0].tolist()


def test_class_folders_are_split_per_class_and_stray_files_are_skipped(tmp_path):
    tree(tmp_path / "pets", ("2", "10", "train"))
    (tmp_path / "pets/2/4.png").rename(tmp_path / "pets/2/4.JPG")
    for stray in (".DS_Store", "pets/2/._0.jpg", "pets/2/Thumbs.db", "pets/README.txt"):
        (tmp_path / stray).write_bytes(b"junk")
    for stray in (
        "__MACOSX/pets/2/0.png",
        "pets/.ipynb_checkpoints/0.png",
        "pets/10/.ipynb_checkpoints/0.png",
    ):
        paint(tmp_path / stray, 255)
    data = folders(tmp_path, test=0.4)
    assert (data.classes, data.input_shape) == (("2", "10", "train"), (3, 8, 8))
    assert shades(data.x_test) == [0, 2, 10, 12, 20, 22]
    assert shades(data.x_train) == [1, 3, 4, 11, 13, 14, 21, 23, 24]
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([0] * 3 + [1] * 3 + [2] * 3, [0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize(
    ("names", "train", "test"),
    [
        (("Train", "TEST"), [0, 10], [100, 110]),
        (("train", "val"), [0, 10], [100, 110]),
        (("seg_train/seg_train", "seg_test/seg_test"), [0, 10], [100, 110]),
        (("training", "validation", "testing"), [0, 10, 100, 110], [200, 210]),
    ],
)
def test_split_folders(tmp_path, names, train, test):
    for position, name in enumerate(names):
        tree(tmp_path / name, count=1, start=100 * position)
    data = folders(tmp_path)
    assert (shades(data.x_train), shades(data.x_test)) == (train, test)
    assert data.y_train.tolist() == [0, 1] * (len(train) // 2)
    with pytest.raises(OptionError, match=r"data\.test: would be ignored"):
        folders(tmp_path, test=0.2)


def test_the_result_depends_on_neither_place_nor_listing_order(tmp_path, monkeypatch):
    expected = folders(tree(tmp_path / "a")).fingerprint
    iterdir = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: reversed(list(iterdir(folder))))
    assert folders(tree(tmp_path / "b")).fingerprint == expected


def test_every_mode_gives_the_colour_that_a_viewer_shows(tmp_path):
    palette = Image.new("P", (9, 20), 1)
    palette.putpalette([0, 0, 0, 10, 200, 30])
    pictures = {
        "a.png": (Image.fromarray(np.full((12, 12), 100 * 257, np.uint16)), (100, 100, 100)),
        "b.gif": (palette, (10, 200, 30)),
        "c.png": (Image.new("RGBA", (30, 12), (0, 0, 0, 0)), (255, 255, 255)),
        "d.tif": (Image.new("CMYK", (12, 40), (0, 255, 255, 0)), (255, 0, 0)),
        "e.tif": (Image.new("F", (5, 5), 0.2), (51, 51, 51)),
        "f.bmp": (Image.new("1", (50, 50), 1), (255, 255, 255)),
        "g.png": (Image.new("LA", (12, 12), (0, 51)), (204, 204, 204)),
        "h.JPEG": (Image.new("L", (400, 300), 128), (128, 128, 128)),
    }
    tree(tmp_path / "train", count=1, start=40)
    (tmp_path / "test/cat").mkdir(parents=True)
    for name, (picture, _) in pictures.items():
        picture.save(tmp_path / "test/cat" / name)
    (tmp_path / "test/dog").mkdir()
    Image.new("L", (12, 12)).save(tmp_path / "test/dog/0.png")
    data = folders(tmp_path)
    assert data.input_shape == (3, 8, 8)
    for x, (_, colour) in zip(data.x_test[:-1], pictures.values(), strict=True):
        assert (x.transpose(1, 2, 0) == colour).all()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_exif_rotation_is_applied_and_grey_stays_one_channel(tmp_path, suffix):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a/0", "a/1", "b/0", "b/1"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.rot90(upright)).save(tmp_path / f"{name}.{suffix}", exif=exif)
    data = folders(tmp_path, input_options=InputOptions(groups=False))
    assert data.input_shape == (1, 32, 16)
    assert np.array_equal(data.x_train[0, 0], upright)


def test_every_corrupt_image_is_named_and_nothing_is_cached(tmp_path, cache):
    tree(tmp_path)
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    for name in ("cat/cut.jpg", "dog/short.jpg"):
        Image.fromarray(noise).save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-500])
    with pytest.raises(OptionError, match=r"(?=.*cut\.jpg)(?=.*short\.jpg).*truncated"):
        folders(tmp_path)
    (tmp_path / "dog/empty.png").touch()
    with pytest.raises(OptionError, match=r"empty\.png \(damaged"):
        folders(tmp_path)
    assert {path.suffix for path in cache.iterdir()} <= {".lock"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a/0 a/1 b/0", "too few to split .* 'b'"),
        ("train/a/0 train/b/0 test/a/0 test/c/0", "test classes with no training examples: 'c'"),
        ("train/a/0 train/b/0 holdout/a/0", "has images in 'holdout'"),
        ("train/a/0 train/b/0 test/a/0 test_hard/a/0", "look like test data"),
        ("train/0 train/1 test/0 test/1", "must each hold two or more class folders"),
        ("a/0 a/1 b/0 b/1 c/.hidden", "class folders without images: 'c'"),
        ("0 1", "has no class folders"),
        ("a/0 a/1", "at least two classes"),
        ("", "there is no folder"),
    ],
)
def test_bad_trees_are_named(tmp_path, files, message):
    for name in files.split():
        paint(tmp_path / "root" / f"{name}.png", 0)
    with pytest.raises(OptionError, match=message):
        folders(tmp_path / "root")


def test_images_are_decoded_again_only_after_a_change(tmp_path, cache, monkeypatch):
    first = folders(tree(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(images.Image, "open", None)
        assert folders(tmp_path).fingerprint == first.fingerprint
    paint(tmp_path / "cat/0.png", 77)
    os.utime(tmp_path / "cat/0.png", (1, 1))
    changed = folders(tmp_path)
    assert changed.fingerprint != first.fingerprint
    assert (shades(first.x_train)[0], shades(changed.x_train)[0]) == (0, 77)
    [entry] = cache.glob("*.npy")
    shutil.copy(tmp_path / "cat/0.png", cache / "junk")
    (cache / "junk").replace(entry)
    assert shades(folders(tmp_path).x_train) == shades(changed.x_train)
    assert folders(tmp_path, size=4).input_shape == (3, 4, 4)


def test_processes_that_start_together_agree(tmp_path, cache):
    code = "import sys, cltune.data.sources.folders as f; print(f.folders(f.Path(sys.argv[1]), 128).digest)"
    tree(tmp_path, ("cat",), count=60), tree(tmp_path, ("dog",), count=60, start=60)
    command = [sys.executable, "-c", code, tmp_path]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert {worker.communicate()[0].strip() for worker in workers} == {folders(tmp_path, 128).digest}
    assert len(list(cache.glob("*.npy"))) == 1


def test_pixels_never_sit_in_private_memory(tmp_path):
    tree(tmp_path, count=240)
    tracemalloc.start()
    data = as_benchmark(folders(tmp_path, size=224))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(data.x_train, np.memmap)
    assert peak < (data.x_train.nbytes + data.x_test.nbytes) / 3


def test_an_unusable_cache_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tree(tmp_path) / "cat/0.png/cache"))
    with pytest.raises(CltuneError, match="Set CLTUNE_CACHE"):
        folders(tmp_path)


FEW_SHOT = {"train": range(64), "val": range(64, 80), "test": range(80, 100)}


def test_mini_imagenet_is_the_same_in_both_layouts(tmp_path):
    for split, members in FEW_SHOT.items():
        rows = ["filename,label"]
        for number in members:
            label = f"n{99 - number:08}"
            for index in range(6):
                name = f"{label}{index:08}.jpg"
                paint(tmp_path / "a/Mini-ImageNet" / split / label / name, 99 - number + 20 * index)
                paint(tmp_path / "b/images" / name, 99 - number + 20 * index)
                rows.append(f"{name},{label}")
        (tmp_path / f"b/{split}.csv").write_text("\n".join(rows))
    data = mini_imagenet(tmp_path / "a")
    assert (data.x_train.shape, data.x_test.shape) == ((500, 3, 84, 84), (100, 3, 84, 84))
    assert data.y_test.tolist() == list(range(100))
    assert shades(data.x_test) == list(range(100, 200))
    assert mini_imagenet(tmp_path / "b").fingerprint == data.fingerprint
    with pytest.warns(UserWarning, match="has 100 classes, but .* has 64"):
        mini_imagenet(tmp_path / "a/Mini-ImageNet/train", size=8)


@pytest.fixture
def read_table(tmp_path):
    for value, name in enumerate(("a1", "a2", "b1", "b2")):
        paint(tmp_path / f"images/{name}.jpg", value)

    def read(text, encoding="utf-8"):
        (tmp_path / "train.csv").write_text(
            text.replace("A", "n00000001").replace("B", "n00000002"), encoding
        )
        return mini_imagenet(tmp_path, size=8)

    return read


@pytest.mark.filterwarnings("ignore:Mini-ImageNet has 100 classes")
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a1.jpg,A\nb1.jpg,B\na2.jpg,A\nb2.jpg,B", "utf-8-sig"),
        ("Label;Filename\r\nA;a1.jpg\r\nA; a2.jpg\r\n;\r\nB;b1.jpg\r\nB;b2.jpg\r\n", "utf-8"),
        (",filename,label\n0,a1.jpg,A\n1,a2.jpg,A\n2,images/b1.jpg,B\n3,b2.JPG,B\n", "utf-8"),
    ],
)
def test_mini_imagenet_tables_as_people_save_them(read_table, text, encoding):
    data = read_table(text, encoding)
    assert data.classes == ("n00000001", "n00000002")
    assert (shades(data.x_train), shades(data.x_test)) == ([0, 2], [1, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filename,label\na1.jpg,A\nc.jpg,B", "line 3 names c.jpg, which is not in"),
        ("filename,label\na1.jpg,A\nb1.jpg,", "line 3 must have the columns"),
        ("filename,label\na1.jpg,A\n,B", "line 3 names no image file"),
        ("a1.jpg,A\na1.jpg,B", "a1.jpg is listed twice"),
        ("", "names no image files"),
    ],
)
def test_bad_mini_imagenet_tables_are_named(read_table, text, message):
    with pytest.raises(OptionError, match=message):
        read_table(text)


def test_a_list_of_images_in_another_encoding_is_refused(read_table, tmp_path):
    with pytest.raises(OptionError, match=r"train\.csv: line 1 is not UTF-8"):
        read_table("a1.jpg,A\nb1.jpg,B", "utf-16")
    with pytest.raises(OptionError, match=r"train\.csv: line 1 is not UTF-8"):
        own_split(tmp_path, [], [])


def test_imagenet_r(tmp_path):
    with pytest.raises(OptionError, match=r"ImageNet-R is not in .* imagenet-r\.tar"):
        imagenet_r(tmp_path)
    tree(tmp_path)
    with pytest.raises(OptionError, match=r"has 200 classes, but .* has 2: 'cat', 'dog'"):
        imagenet_r(tmp_path)
    for number in range(200):
        for index in range(5):
            paint(tmp_path / f"imagenet-r/n{number:08}/art_{index}.jpg", number, (9 + index, 12))
    (tmp_path / "imagenet-r/README.txt").write_text("n00000000 goldfish")
    data = imagenet_r(tmp_path, size=8)
    assert shades(data.x_test) == data.y_test.tolist() == list(range(200))
    assert shades(data.x_train) == data.y_train.tolist() == np.repeat(range(200), 4).tolist()
