import re

import numpy as np
import pytest
import torch
from processes import Lab, assert_same

from cltune import CltuneError, load_model
from cltune.study.api import load_results

KEPT = """
name = "kept"
orders = [1]
keep_models = true
data = { name = "npz", root = "digits.npz", tasks = 3 }
model = { name = "mlp", hidden = [16] }
train = { lr = 0.1, epochs = 2 }
method = { name = "er", buffer = 60 }

[arms.class]
[arms.ema]
train.ema = 0.9
[arms.task]
data.scenario = "task"
[arms.normalize]
data.normalize = true
[arms.permute]
data = { scenario = "domain", permute = true, normalize = true, per_class = 30 }
[arms.own]
model.name = "own.py:net"
train.ema = 0.5
[arms.hnet]
data.scenario = "task"
train = { optimizer = "adam", lr = 0.01, ema = 0.5 }
method = { name = "hnet", chunk = 250, task_embedding = 8, chunk_embedding = 8 }
[arms.packnet]
data.scenario = "task"
method.name = "packnet"
[arms.icarl]
method.name = "icarl"
[arms.scr]
method = { name = "scr", replay_size = 8 }
[arms.clser]
model.name = "own.py:net"
method.name = "cls-er"
[arms.ranpac]
method = { name = "ranpac", width = 50 }
"""
OWN = """
from torch import nn


def net(input_shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(0.2))
"""


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("kept"), study=KEPT)
    (lab.folder / "own.py").write_text(OWN)
    return lab, lab.run(stack=None).set_index("arm")


@pytest.mark.slow
@pytest.mark.parametrize("arm", re.findall(r"\[arms\.(\w+)\]", KEPT))
def test_a_loaded_model_scores_its_runs_test_accuracy(kept, arm):
    lab, runs = kept
    key = runs["run"][arm]
    record = load_results("kept", lab.storage).records([key])[key]
    assert record.status == "complete"
    with np.load(lab.folder / "digits.npz") as data:
        x, labels = torch.from_numpy(data["x_test"]), data["y_test"].astype(str)
    accuracies = []
    for task, classes in enumerate(record.class_order):
        told = record.settings["data.scenario"] != "class"
        model = load_model(key, task=task if told else None, storage=lab.storage)
        own = np.isin(labels, classes)
        predicted = np.array(model.classes)[model(x[own]).argmax(dim=1)]
        accuracies.append(100 * np.mean(predicted == labels[own]))
    assert accuracies == pytest.approx(record.test[-1], abs=1e-9)
    assert np.mean(accuracies) == pytest.approx(runs["faa"][arm])
    assert model.test_accuracies == record.test[-1]


def test_loading_says_what_is_missing(kept, caplog):
    lab, runs = kept
    for task in (None, -1, 3):
        with pytest.raises(CltuneError, match="give one from 0 to 2"):
            load_model(runs["run"]["task"], task=task, storage=lab.storage)
    with pytest.raises(CltuneError, match="keep_models = true"):
        load_model("0" * 32, storage=lab.storage)
    (lab.folder / "own.py").write_text(OWN.replace("ReLU", "Tanh"))
    load_model(runs["run"]["own"], storage=lab.storage)
    (lab.folder / "own.py").write_text(OWN)
    assert "has been edited since" in caplog.text


@pytest.mark.slow
def test_models_can_be_asked_for_later_and_status_counts_them(sqlite_lab, undisturbed, caplog):
    lab, models = sqlite_lab, sqlite_lab.folder / "storage" / "models"
    first = lab.run()
    assert not models.exists()
    assert lab.run({"keep_models": True}).equals(first)
    assert {path.stem for path in models.iterdir()} == set(first["run"])

    damaged = models / f"{first['run'][0]}.model"
    damaged.write_bytes(damaged.read_bytes()[:-10])
    with pytest.raises(CltuneError, match="is damaged"):
        load_model(damaged.stem, storage=lab.storage)
    damaged.rename(f"{damaged}.0123.partial")
    before = len(lab.begun())
    assert_same(lab.run({"keep_models": True}), undisturbed)
    assert len(lab.begun()) == before + 4
    assert len(list(models.iterdir())) == 8
    assert "keep_models" not in caplog.text

    damaged.unlink()
    lab.do("0.5-0-3", "run.reinitialize()")
    assert lab.run({"keep_models": True}).equals(first)
    assert "training it again gave other accuracies" in caplog.text

    (models / "large").write_bytes(bytes(2_000_000))
    (models.parent / "checkpoints" / "large").write_bytes(bytes(500_000))
    size = sum(path.stat().st_size for path in models.iterdir()) / 1e6
    database = (models.parent / "cltune.db").stat().st_size / 1e6
    expected = f"database {database:.1f} MB, checkpoints 0.5 MB, models {size:.1f} MB, reports 0.0 MB"
    assert expected in lab.command("status").succeed()


def test_a_run_is_stored_even_if_its_model_cannot_be(sqlite_lab):
    (sqlite_lab.folder / "storage").mkdir()
    (sqlite_lab.folder / "storage" / "models").touch()
    with pytest.raises(CltuneError, match="keep_models: cannot write"):
        sqlite_lab.run({"keep_models": True})
    assert len(sqlite_lab.export()) == 2
