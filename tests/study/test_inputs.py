"""Data and models as people bring them, from the study file to a score. Every input is generated here."""

import csv
import pickle
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

import cltune
from cltune.data.sources.arrays import npz, tensors
from cltune.data.sources.folders import folders
from cltune.data.sources.standard import mini_imagenet
from cltune.data.sources.table import table
from cltune.errors import OptionError
from cltune.spec import InputOptions

PIXELS, LABELS = (part[:500] for part in load_digits(return_X_y=True))
IMAGES = (PIXELS * 15).astype(np.uint8).reshape(-1, 8, 8)
CUT = 400
TRAINING = 'train = { optimizer = "adam", lr = 0.01, epochs = 8, batch_size = 16 }\nmethod.name = "er"\n'


@pytest.fixture(autouse=True)
def here(command, monkeypatch, tmp_path):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def plan(command):
    def printed(settings, status=0):
        Path("study.toml").write_text(f"{settings}\n{TRAINING}", encoding="utf-8")
        return " ".join(command("plan", "study.toml", status=status).split())

    return printed


def trained(**overrides):
    return cltune.run_study("study.toml", workers=1, overrides=overrides)


def save_arrays(x, y=LABELS, **more):
    parts = {"x": x, "y": y} | more
    split = {
        f"{name}_{side}": rows
        for name, part in parts.items()
        for side, rows in (("train", part[:CUT]), ("test", part[CUT:]))
    }
    np.savez("data.npz", **split)
    return 'data.name = "npz"\ndata.root = "data.npz"\n'


def save_images(names, images=IMAGES):
    for name, image in zip(names, images, strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(name)


def model(body):
    Path("model.py").write_text(f"import torch\nfrom torch import nn\n{body}", encoding="utf-8")
    return 'model.name = "model.py:Net"\n'


def test_tiny_imagenet_tests_on_its_annotated_images_and_leaves_the_unlabelled_ones_out(plan):
    save_images(f"tiny/train/n{y}/images/{n}.png" for n, y in enumerate(LABELS[:100]))
    for split in ("val", "test"):
        save_images((f"tiny/{split}/images/{split}_{n}.png" for n in range(30)), IMAGES[100:])
    rows = (f"val_{n}.png\tn{y}\t0\t0\t7\t7\n" for n, y in enumerate(LABELS[100:130]))
    Path("tiny/val/val_annotations.txt").write_text("".join(rows))
    printed = plan('data = { name = "folders", root = "tiny" }')
    assert "of 100; 30 for testing" in printed and "test has no labels" in printed
    assert folders(Path("tiny")).y_test.tolist() == LABELS[100:130].tolist()


@pytest.mark.parametrize("inside", ["", "unknown/", "3/"])
def test_an_unlabelled_test_folder_is_never_scored(inside):
    save_images(f"set/train/{y}/{n}.png" for n, y in enumerate(LABELS[:100]))
    save_images(f"set/test/{inside}{n}.png" for n in range(20))
    data = folders(Path("set"))
    assert len(data.y_train) + len(data.y_test) == 100 and "has no labels" in data.warnings[0]


NAMES = [f"{y:03}.Bird_{y}/{n}.png" for n, y in enumerate(LABELS[:100])]
SPLIT_FILES = {
    "cub": {
        "images.txt": [f"{n + 1} {name}" for n, name in enumerate(NAMES)],
        "train_test_split.txt": [f"{n + 1} {int(n < 70)}" for n in range(100)],
    },
    "food-101": {
        "meta/train.txt": [n[:-4] for n in NAMES[:70]],
        "meta/test.txt": [n[:-4] for n in NAMES[70:]],
    },
    "lists with labels": {
        "TrainImages.txt": [f"images/{n} 4" for n in NAMES[:70]],
        "TestImages.txt": [f"{n} 4" for n in NAMES[70:]],
    },
    "test list alone": {"test.txt": [name.replace("/", "\\") for name in NAMES[70:]]},
    "a column": {
        "metadata.csv": [
            "path;Split",
            *(f"{name};{'Train' if n < 70 else 'Test'}" for n, name in enumerate(NAMES)),
        ]
    },
}


@pytest.mark.parametrize("root", ["set", "set/images"])
@pytest.mark.parametrize("kind", SPLIT_FILES)
def test_a_data_sets_own_split_is_followed(kind, root):
    save_images(f"set/images/{name}" for name in NAMES)
    for name, lines in SPLIT_FILES[kind].items():
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).write_text("\r\n".join([*lines, ""]), encoding="utf-8-sig")
    data = folders(Path(root))
    assert {x.tobytes() for x in data.x_test} == {x.tobytes() for x in IMAGES[70:100]} and len(
        data.y_train
    ) == 70
    assert "held out by cltune" in folders(Path(root), own_split=False).test_source


def test_several_splits_are_not_mixed():
    save_images(f"set/images/{name}" for name in NAMES)
    for name, lines in {
        "train1": NAMES[:70],
        "test1": NAMES[70:],
        "train2": NAMES[30:],
        "test2": NAMES[:30],
    }.items():
        Path(f"set/{name}.txt").write_text("\n".join(lines))
    with pytest.raises(OptionError, match="Keep the files of one split"):
        folders(Path("set"))


def test_mini_imagenets_pickles_are_merged_and_run_no_code():
    for split, classes in {"train": range(64), "val": range(64, 80), "test": range(80, 100)}.items():
        images = np.repeat(np.array(classes, np.uint8) + 100, 6 * 48).reshape(-1, 4, 4, 3)
        rows = {f"n{c:08}": list(range(6 * n, 6 * n + 6)) for n, c in enumerate(classes)}
        Path(f"mini-imagenet-cache-{split}.pkl").write_bytes(
            pickle.dumps({"image_data": images, "class_dict": rows})
        )
    data = mini_imagenet(Path(), size=2)
    assert np.bincount(data.y_train).tolist() == [5] * 100 and data.x_test.shape == (100, 3, 2, 2)
    assert data.x_test[:, 0, 0, 0].tolist() == (data.y_test + 100).tolist()
    Path("mini-imagenet-cache-val.pkl").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    with pytest.raises(OptionError, match=r"asks to run os\.mkdir"):
        mini_imagenet(Path())
    assert not Path("ran").exists()


@pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
def test_deep_images_give_their_eight_bit_copy(white, plan):
    deep = (IMAGES[:60] / 255 * white).round().astype(np.uint16)
    for folder, images in (("deep", deep), ("plain", IMAGES)):
        save_images((f"{folder}/{y}/{n}.png" for n, y in enumerate(LABELS[:60])), images)
    assert np.array_equal(folders(Path("deep")).x_train, folders(Path("plain")).x_train)
    assert f"divided by {white}, their white level" in plan('data = { name = "folders", root = "deep" }')
    assert folders(Path("deep"), input_options=InputOptions(scale=2 * white)).x_train.max() == 120


@pytest.mark.parametrize(
    ("x", "divisor"),
    [
        ((PIXELS > 8).astype(np.uint8), 1),
        (PIXELS.astype(np.uint8).reshape(-1, 8, 8), 1),
        (np.where(IMAGES == 240, 255.4, IMAGES), 255),
        (np.where(IMAGES == 0, -0.7, IMAGES * 1.1), 255),
        (IMAGES.astype(np.int32) * 16, 4095),
        (PIXELS * 100, 1),
        (IMAGES - IMAGES.mean(), 1),
    ],
    ids=["flags", "counts", "one bright pixel", "resized", "twelve bits", "large features", "centred"],
)
def test_the_rule_for_the_scale(x, divisor):
    save_arrays(x)
    for scale in (None, 7):
        data = npz(Path("data.npz"), input_options=InputOptions(scale))
        given = data.x_train / (255 if data.x_train.dtype == np.uint8 else 1)
        np.testing.assert_allclose(given.ravel(), x[:CUT].ravel() / (scale or divisor), rtol=1e-6)


@pytest.mark.parametrize("raw", [PIXELS / 16, PIXELS * 15], ids=["from 0 to 1", "bytes"])
def test_standardised_training_data_with_raw_test_data_is_refused(raw, plan):
    settings = save_arrays(np.concatenate([(raw[:CUT] - raw.mean()) / raw.std(), raw[CUT:]]))
    assert "Prepare both in the same way" in plan(settings, status=2)
    assert "as data.scale says" in plan(settings + "data.scale = 2")


def test_nothing_in_a_file_is_passed_over_in_silence(plan):
    assert (
        "Not used in" in (printed := plan(save_arrays(IMAGES, weight=LABELS))) and "'weight_train'" in printed
    )
    assert "NaN label at index 3" in plan(
        save_arrays(IMAGES, np.where(LABELS == 3, "nan", LABELS.astype(str))), 2
    )
    assert "as for unlabelled data" in plan(save_arrays(IMAGES, np.where(np.arange(500) < CUT, LABELS, 0)), 2)
    np.savez("data.npz", x=IMAGES, y=LABELS, classes=list("abc"))
    assert "in 3 entries, but the labels make 10 classes" in plan(
        'data = { name = "npz", root = "data.npz" }', 2
    )
    assert "7 of the 100 test examples also occur" in plan(
        save_arrays(np.concatenate([IMAGES[:493], IMAGES[:7]]))
    )


def test_a_files_own_domains_are_the_tasks(plan, command):
    domains = np.array(["photo", "sketch", "art"])[np.arange(500) % 3]
    turned = np.stack([np.rot90(image, n % 3) for n, image in enumerate(IMAGES)])
    settings = (
        save_arrays(turned, domain=domains)
        + 'data.scenario = "domain"\norders = [["sketch", "art", "photo"]]\n'
    )
    assert "3 tasks of its own" in (printed := plan(settings)) and ": sketch | art | photo" in printed
    assert trained()["faa"].item() > 50
    assert pd.read_csv(pd.io.common.StringIO(command("export", "study", "--table", "orders")))[
        "classes"
    ].tolist() == ['["sketch"]', '["art"]', '["photo"]']
    assert "has 3 tasks of its own" in plan(settings + "data.tasks = 5", status=2)
    assert "5 tasks" in plan(save_arrays(turned, domain=domains) + "data.own_tasks = false")


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_a_files_own_groups_of_classes_are_the_tasks(plan, scenario):
    plan(save_arrays(IMAGES, task=LABELS % 3) + f'data.scenario = "{scenario}"\nkeep_models = true')
    run = trained().iloc[0]
    assert run["faa"] > 50  # knowing only the last task would give 33
    assert cltune.load_model(run["run"], task=1).classes == list(
        "0369147258" if scenario == "class" else "147"
    )


@pytest.mark.parametrize("cast", ["", ".long()"])
def test_token_ids_reach_the_model_unchanged(plan, cast):
    tokens = LABELS[:, None] * 20 + np.random.default_rng(0).integers(0, 20, (500, 12))
    net = model(
        "class Net(nn.Embedding):\n def __init__(s): super().__init__(200, 8)\n def forward(s, x): return "
        f"super().forward(x{cast})"
    )
    assert "gets int64 of shape (12,) from 0 to 199" in plan(save_arrays(tokens) + net + "keep_models = true")
    run = trained().iloc[0]
    predicted = cltune.load_model(run["run"])(torch.tensor(tokens[CUT:])).argmax(1)
    assert run["faa"] > 80 and run["pooled"] == pytest.approx(
        100 * (predicted.numpy() == LABELS[CUT:]).mean()
    )


def test_time_series_keep_their_shape_and_share_a_benchmark_with_a_flat_model(plan):
    waves = np.sin(np.linspace(0, 3, 50) * (LABELS[:, None, None] + 1)) + np.random.default_rng(0).normal(
        0, 0.3, (500, 3, 50)
    )
    net = model("def Net(): return nn.Sequential(nn.Conv1d(3, 8, 5), nn.ReLU())")
    assert "gets floats of shape (3, 50)" in plan(save_arrays(waves) + f"arms.mlp = {{}}\narms.conv.{net}")
    runs = trained()
    assert runs["faa"].min() > 50 and runs["benchmark"].nunique() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "returned",
    [
        "{'fmaps': [h], 'logits': h[:, :2], 'features': h}",
        "h, h[:, :2]",
        "__import__('collections').namedtuple('Out', 'logits features')(h[:, :2], h)",
        "__import__('collections').OrderedDict(last_hidden_state=h[:, None], attentions=None)",
        "h[:, :2], h\n feature_output = 1",
    ],
)
def test_whatever_holds_the_features_trains_like_the_bare_tensor(plan, returned):
    scores = []
    for result in ("h", returned):
        body = (
            "class Net(nn.Linear):\n def __init__(s): super().__init__(64, 16)\n def forward(s, x):\n  h = "
            "super().forward(x.flatten(1))\n  return "
        )
        plan('data = { name = "digits", per_class = 10 }\n' + model(body + result))
        scores.append(trained()["faa"].item())
    assert scores[0] == scores[1]


FRAME = pd.DataFrame(PIXELS[:100] / 16).add_prefix("p").assign(label=LABELS[:100])
TABLES = {
    "semicolons": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "a title, an index and empty rows": (
        "Digits\r\n\r\n"
        + FRAME.rename(columns=str.upper).to_csv().replace("\n5,", "\n\n" + "," * 65 + "\n5,")
    ).encode("utf-8-sig"),
    "labels as floats": FRAME.astype({"label": float}).to_csv(index=False, sep="\t").encode(),
    "two files joined": (FRAME[:7].to_csv(index=False) + FRAME[7:].to_csv(index=False)).encode(),
    "quotes after spaces": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", ").encode(),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("how", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(how):
    Path("saved.csv").write_bytes(TABLES[how])
    np.savez("data.npz", x=PIXELS[:100] / 16, y=LABELS[:100])
    assert table(Path("saved.csv")).fingerprint == npz(Path("data.npz")).fingerprint


def test_a_table_trains_and_brings_its_own_split(plan):
    frame = pd.DataFrame(IMAGES.reshape(-1, 64)).add_prefix("p").assign(digit=LABELS)
    frame[:CUT].to_csv("my_train.csv", index=False)
    frame[CUT:].iloc[:, ::-1].to_csv("my_test.csv", index=False)
    frame.assign(split=["train"] * CUT + ["TEST"] * 100).to_csv("both.csv", index=False)
    save_arrays(IMAGES.reshape(-1, 64))
    assert {table(Path(name), "digit").fingerprint for name in ("my_train.csv", "both.csv")} == {
        npz(Path("data.npz")).fingerprint
    }
    plan('data = { name = "table", root = "my_train.csv", label = "digit" }')
    score = trained()["faa"].item()
    plan('data = { name = "npz", root = "data.npz" }')
    assert score == trained()["faa"].item() > 40


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("class,a\n1,2", "data.label: .*no labels in a column 'label'. Choose from: a, class"),
        ("label,a,name\n1,2,x", "row 2, column 'name': 'x' is not a finite number"),
        ("label,a\n1,2\n\n0,", "row 4, column 'a': is empty"),
        ("label,a\n1,2\nnan,3", "row 3: the label is missing"),
        ("label,a,A\n1,2,3", "two columns called 'a'"),
        ("label,a,b\n1,2,3,4", "t.csv: row 2 has 4 cells, but the header has 3"),
        ("label,a,id\n1,2,3\n0,4", "t.csv: row 3 has 2 cells, but the header has 3"),
        ('a,label\n1,x\n2,"y\n3,x', "t.csv: row 3 opens a quote that is never closed"),
        ("Title\nlabel,a\n1,2\nA remark\n0,x", "row 5, column 'a': 'x' is not a finite number"),
        ("label,a,split\n1,2,other", "the split 'other' is not train"),
        ("label,a", "no rows below a header"),
    ],
)
def test_a_bad_table_is_named_by_row_and_column(content, message):
    Path("t.csv").write_text(content)
    with pytest.raises(OptionError, match=message):
        table(Path("t.csv"))


def test_saved_tensors_in_any_arrangement_are_the_same_data():
    x, y = torch.tensor(PIXELS / 16).float(), torch.tensor(LABELS)
    save_arrays(x.numpy())
    parts = {"train": (x[:CUT], y[:CUT]), "test": (x[CUT:], y[CUT:])}
    torch.save(
        {
            f"{split}_{role}": part
            for split, pair in parts.items()
            for role, part in zip(("features", "labels"), pair, strict=True)
        },
        "flat.pt",
    )
    torch.save(parts, "nested.pt")
    for folder in ("pt", "npy"):
        Path(folder).mkdir()
    for split, (features, labels) in parts.items():
        torch.save({"features": features, "labels": labels.tolist()}, f"pt/{split}.pt")
        np.save(f"npy/X_{split}.npy", features), np.save(f"npy/y_{split}.npy", labels)
    roots = ("flat.pt", "nested.pt", "pt", "npy", "npy/X_train.npy")
    assert {tensors(Path(root)).fingerprint for root in roots} == {npz(Path("data.npz")).fingerprint}
    torch.save({"x": x, "y": Path("code")}, "bad.pt")
    with pytest.raises(OptionError, match="could run code"):
        tensors(Path("bad.pt"))


def test_files_past_the_limits_are_refused_unread():
    for name, size, read in (("big.csv", 3 * 10**9, table), ("big.pt", 33 * 10**9, tensors)):
        with Path(name).open("wb") as file:
            file.truncate(size)
        with pytest.raises(OptionError, match="than the limit of"):
            read(Path(name))


@pytest.mark.parametrize(
    "settings",
    [
        'data.name = "cifar10"',
        'data.name = "digits"\nmodel = { name = "torchvision", arch = "resnet18", pretrained = true }',
        'data = { name = "digits", features = "timm/resnet10t.c3_in1k" }',
    ],
)
def test_plan_downloads_nothing(plan, settings, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "nowhere")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it tried to connect"))
    assert "`plan` downloads nothing" in plan(settings, status=2)
