import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from building import make_spec, records
from encoders import bert, on_text, sentences, table, vit, write_table

from cltune.data.resident import load_benchmark
from cltune.data.sources.table import table as read
from cltune.data.text import Tokens
from cltune.errors import OptionError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path / "cache"))


def texts(data, x):
    return [data.texts[int(at)] for at in x[:, 0]]


def test_parquet_and_another_name_give_the_same_data_and_another_word_does_not(tmp_path):
    rows, content = sentences(), read(tmp_path / table()).content
    words, labels = zip(*rows, strict=True)
    (folder := tmp_path / "hub").mkdir()
    pq.write_table(pa.table({"label": labels, "text": words}), folder / "train-00000-of-00001.parquet")
    assert read(folder).content == content
    write_table(
        file := tmp_path / "t.csv", [(f" {t}\r\n", "me", y) for t, y in rows], ("Review", "by", "label")
    )
    named = read(file, text="review")
    assert named.content == content and "'by'" in named.warnings[0]
    with pytest.raises(OptionError, match=r"named as data\.text"):
        read(file)
    write_table(file, [("other", "a"), *rows[1:]])
    assert read(file).content != content


def test_equal_texts_stay_on_one_side_and_keep_their_labels(tmp_path):
    rows = [(f'{at}, "{label}"\nNA', label) for label in "ab" for at in range(10)] * 3
    write_table(file := tmp_path / "t.csv", rows)
    data = read(file)
    assert not set(texts(data, data.x_train)) & set(texts(data, data.x_test))
    assert set(zip(texts(data, data.x_test), (data.classes[y] for y in data.y_test), strict=True)) < set(rows)


def test_an_empty_text_is_named(tmp_path):
    write_table(file := tmp_path / "t.csv", [*sentences(), (" ", "a")])
    with pytest.raises(OptionError, match="row 122, column 'text': holds no text"):
        read(file)


def test_texts_are_tokenised_once_and_cut(monkeypatch):
    from transformers import AutoTokenizer

    data = load_benchmark(make_spec(on_text("er", data__tokens=7)).data)
    ids = data.frozen.encoded(None)[1]
    expected = AutoTokenizer.from_pretrained(bert())(texts(data, data.x_test), truncation=True, max_length=7)
    assert [row[row >= 0].tolist() for row in ids] == expected["input_ids"] and ids.min() == -1
    monkeypatch.setattr(Tokens, "_rows", lambda *_: pytest.fail("tokenised again"))
    assert np.array_equal(data.frozen.encoded(None)[1], ids)


def test_a_model_without_its_tokenizer_is_refused(tmp_path):
    folder = shutil.copytree(bert(), tmp_path / "bare", ignore=shutil.ignore_patterns("tok*", "vocab*"))
    with pytest.raises(OptionError, match=r"model\.arch: .*tokenizer"):
        make_spec(on_text("er", model__arch=str(folder)))


def test_frozen_features_of_text_are_the_mean_over_each_texts_own_tokens():
    from transformers import AutoModel, AutoTokenizer

    keys = {"data.name": "table", "data.root": table(), "data.features": f"transformers/{bert()}"}
    spec = make_spec(keys | {"model.name": "linear", "method.name": "simplecil"})
    data = load_benchmark(spec.data)
    model, tokenizer = AutoModel.from_pretrained(bert()), AutoTokenizer.from_pretrained(bert())
    alone = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts(data, data.x_test)]
    torch.testing.assert_close(torch.tensor(data.frozen.encoded(torch.device("cpu"))[1]), torch.stack(alone))
    assert records(spec)[0].status == "complete"
    with pytest.raises(OptionError, match=r"data\.features: the data is text"):
        make_spec(keys | {"data.features": f"transformers/{vit()}"})
