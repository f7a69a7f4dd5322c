"""Tables as the Hugging Face hub has them: images, lists and shards."""

import io
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cltune.data import spill
from cltune.data.factory import as_benchmark
from cltune.data.sources.table import table
from cltune.data.sources.tables import sheet
from cltune.errors import OptionError

RANDOM = np.random.default_rng(0)
Y = np.arange(30) % 3
X = RANDOM.normal(size=(30, 4)).astype(np.float32)
PIXELS = RANDOM.integers(0, 256, (30, 6, 6, 3), np.uint8)
ROWS = {"train": [(0, 9), (9, 18)], "validation": [(18, 21)], "test": [(21, 24), (24, 30)]}
HUB = "{split}-{number:05}-of-{total:05}.parquet"


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def write(root, columns, pattern=HUB, names=None):
    whole = pa.table({"label": Y} | columns)
    if names:
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        whole = whole.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    for split, shards in ROWS.items():
        for number, (start, stop) in enumerate(shards):
            path = root / pattern.format(split=split, number=number, total=len(shards))
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(whole[start:stop], path, row_group_size=4)
    return root


def check(data, x):
    data = as_benchmark(data)
    assert np.array_equal(data.x_train, x[:21]) and np.array_equal(data.x_test, x[21:])
    assert [*data.y_train, *data.y_test] == Y.tolist()


@pytest.mark.parametrize(
    "pattern", [HUB, f"data/{HUB}", HUB.replace(".par", "-9f3a0c.par"), "default/{split}/{number:04}.parquet"]
)
def test_all_shards_of_all_splits_are_read(tmp_path, pattern):
    check(table(write(tmp_path, {f"f{n}": X[:, n] for n in range(4)}, pattern)), X)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 4)]
)
def test_a_list_column_is_the_example(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(sheet, "_BYTES_AT_ONCE", 400)
    check(data := table(write(tmp_path, {"text": ["a"] * 30, "embedding": pa.array(X.tolist(), kind)})), X)
    assert "beside 'embedding': 'text'" in data.warnings[0]


def test_nested_lists_keep_their_shape(tmp_path):
    check(table(write(tmp_path, {"pixels": PIXELS.tolist()})), PIXELS.transpose(0, 3, 1, 2))


def test_images_are_decoded_and_classes_get_the_files_names_in_its_order(tmp_path):
    write(tmp_path, {"img": [*map(png, PIXELS)], "coarse_label": Y // 2}, names=["plane", "car", "bird"])
    check(data := table(tmp_path), PIXELS.transpose(0, 3, 1, 2))
    assert data.classes == ("plane", "car", "bird")
    expected = Image.fromarray(PIXELS[0]).resize((9, 9), Image.Resampling.BICUBIC)
    assert np.array_equal(table(tmp_path, size=9).x_train[0].transpose(1, 2, 0), expected)


def test_a_test_split_of_hidden_labels_is_left_out(tmp_path):
    data = table(write(tmp_path, {"x": X.tolist(), "label": [*Y[:21], *[-1] * 9]}, names=list("abc")))
    assert np.array_equal(data.x_test, X[18:21]) and "has no labels" in data.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        (HUB, "train-00000-of-00002.parquet"),
        (HUB, "test-00001-of-00002.parquet"),
        ("{split}/{number:04}.parquet", "train/0001.parquet"),
    ],
)
def test_one_shard_of_several_is_refused(tmp_path, pattern, named):
    with pytest.raises(OptionError, match=r"is one shard of several, beside '.*000.*\.parquet'"):
        table(write(tmp_path, {"x": X.tolist()}, pattern) / named)


@pytest.mark.parametrize("named", ["", "train-00000-of-00002.parquet"])
def test_a_missing_shard_is_refused(tmp_path, named):
    (write(tmp_path, {"x": X.tolist()}) / "train-00001-of-00002.parquet").unlink()
    with pytest.raises(OptionError, match="should have 2 shards"):
        table(tmp_path / named)


def replaced(cells, cell):
    return [*cells[:10], cell, *cells[11:]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"x": replaced(X.tolist(), [1.0])},
            "00001-of.*row 2, column 'x': has 1 values, where the first row has 4",
        ),
        ({"x": replaced(X.tolist(), None)}, "row 2, column 'x': is empty"),
        ({"x": replaced(X.tolist(), [0, np.nan, 0, 0])}, "row 2, column 'x': 'nan' is not a finite"),
        ({"x": X.tolist(), "mask": X.tolist()}, "data.ignore: .* examples in each of 'x', 'mask'"),
        (
            {"x": replaced([*map(png, PIXELS)], {"bytes": b"?"})},
            "cannot read the image in row 2 of .*00001-of",
        ),
        ({"x": replaced([*map(png, PIXELS)], {"path": None})}, "row 2, column 'x': holds no image's bytes"),
        ({"x": X.tolist(), "label": [[*range(y)] for y in Y]}, "lists of labels, .* only classifies"),
        ({"x": X.tolist(), "label": X[:, 0]}, "as a continuous target has. cltune only classifies"),
    ],
)
def test_a_bad_cell_or_column_is_named(tmp_path, columns, message):
    with pytest.raises(OptionError, match=message):
        table(write(tmp_path, columns))


def test_labels_as_one_hot_lists_are_still_classes(tmp_path):
    assert len(table(write(tmp_path, {"x": X.tolist(), "label": np.eye(3)[Y].tolist()})).classes) == 3


def test_a_large_file_is_never_held_in_memory(tmp_path, monkeypatch):
    x = RANDOM.normal(size=(1000, 2000)).astype(np.float32)
    columns = {"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 2000), "label": np.arange(1000) % 2}
    pq.write_table(pa.table(columns), tmp_path / "all.parquet", data_page_size=2**16, use_dictionary=False)
    for module, name in ((spill, "MEMORY_LIMIT"), (spill, "CHUNK_VALUES"), (sheet, "_BYTES_AT_ONCE")):
        monkeypatch.setattr(module, name, 2**17)
    pieces, held, before = sheet.Sheet._pieces, [], pa.total_allocated_bytes()

    def watched(self, names):
        for piece in pieces(self, names):
            held.append(pa.total_allocated_bytes() - before)
            yield piece

    monkeypatch.setattr(sheet.Sheet, "_pieces", watched)
    tracemalloc.start()
    data, (_, peak) = table(tmp_path / "all.parquet"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak + max(held) < x.nbytes / 2
    assert sorted([*data.x_train[:, 0], *data.x_test[:, 0]]) == sorted(x[:, 0])
