"""The scenarios, optimisers and scores that papers use."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from building import everything, make_spec, records, trained, weights
from plainly import Repeat

import cltune
from cltune.data.sources.standard import digits
from cltune.data.tasks import make_tasks
from cltune.engine.fast.traits import build_network
from cltune.errors import OptionError
from cltune.spec import Split

DATA = digits()


def test_the_standard_order():
    order = cltune.class_order("standard", 100)
    assert (order[:6], order[-3:]) == ([68, 56, 78, 8, 23, 84], [49, 57, 33])
    assert sum(make_tasks(DATA, Split(), "standard").classes, ()) == tuple(cltune.class_order("standard", 10))


def test_unequal_tasks_have_a_pooled_accuracy_beside_the_mean_over_tasks():
    (record,) = records(spec := make_spec({"data.tasks": [6, 2, 2]}))
    assert list(map(len, record.class_order)) == [6, 2, 2] == record.settings["data.tasks"]
    (run,) = trained(spec)
    test = run.data.sequence.test
    right = run.net(2)(run.data.inputs(test, test.rows(0, 2))).argmax(1).numpy() == test.label
    assert record.scores()["pooled"] == pytest.approx(100 * right.mean()) != record.scores()["faa"]
    with pytest.raises(OptionError, match=r"lists 9 classes\. The tasks must have 10"):
        make_spec({"data.tasks": [5, 2, 2]})


def test_the_report_names_its_mean_and_older_runs_get_the_pooled_score(tmp_path):
    (file := tmp_path / "s.toml").write_text(
        'data = { name = "digits", tasks = [8, 2] }\nmethod.name = "finetune"'
    )
    first = cltune.run_study(file, storage=tmp_path, workers=1)
    assert "over all test examples" in cltune.load_study("s", storage=tmp_path).cautions[0]
    with closing(sqlite3.connect(tmp_path / "cltune.db")) as database, database:
        outcome = json.loads(database.execute("SELECT outcome FROM cltune_runs").fetchone()[0])
        outcome["scores"] = {name: value for name, value in outcome["scores"].items() if "pooled" not in name}
        database.execute("UPDATE cltune_runs SET outcome = ?", [json.dumps(outcome)])
    assert cltune.load_runs("s", storage=tmp_path)["pooled"].isna().all()
    assert cltune.run_study(file, storage=tmp_path, workers=1).equals(first)


@pytest.mark.parametrize("order", range(20))
def test_si_blurry_moves_its_share_of_the_blurry_classes_and_nothing_else(order):
    blurry, still = (make_tasks(DATA, Split(blurry=share), order) for share in (0.3, 1e-9))
    assert blurry.classes == still.classes and all(blurry.classes) and still.disjoint
    assert blurry.train.starts == still.train.starts and sorted(blurry.train.index) == sorted(
        still.train.index
    )
    outputs = np.array(sum(blurry.classes, ()))
    assert np.array_equal(outputs[blurry.train.label], DATA.y_train[blurry.train.index])
    home = np.searchsorted([stop for _, stop in blurry.heads], blurry.train.label, side="right")
    away = outputs[blurry.train.label[home != blurry.train.task]]
    movable = cltune.class_order(order, 10)[5:]
    assert (
        set(away) <= set(movable)
        and len(away) <= 0.3 * np.isin(outputs[blurry.train.label], movable).sum() + 1
    )


def test_blurry_tasks_train_and_what_needs_disjoint_ones_is_refused():
    assert not make_tasks(DATA, Split(blurry=0.5, disjoint=0), 0).disjoint
    settings = {"data.blurry": 0.5, "data.disjoint": 0}
    assert records(make_spec(settings))[0].status == "complete"
    for extra in ({"method.name": "icarl"}, {"train.head": "growing"}):
        with pytest.raises(OptionError, match="needs tasks that share no class"):
            make_spec(settings | extra)


def test_a_long_tail_falls_exponentially_whatever_the_order():
    for order in ("natural", 3):
        tasks = make_tasks(DATA, Split(per_class=100, imbalance=10), order)
        assert np.bincount(DATA.y_train[tasks.train.index]).tolist() == [
            100,
            77,
            59,
            46,
            35,
            27,
            21,
            16,
            12,
            10,
        ]


@pytest.mark.parametrize(
    ("settings", "optimizer"),
    [
        (
            {"optimizer": "adamw", "weight_decay": 0.3},
            lambda p, lr: torch.optim.AdamW(p, lr, weight_decay=0.3),
        ),
        ({"momentum": 0.9, "nesterov": True}, lambda p, lr: torch.optim.SGD(p, lr, 0.9, nesterov=True)),
    ],
    ids=["adamw", "nesterov"],
)
def test_optimisers_and_a_warmed_up_cosine_equal_torchs_with_other_settings_at_first(settings, optimizer):
    settings = settings | {
        "lr": 0.01,
        "epochs": 2,
        "schedule": "cosine",
        "warmup": 0.4,
        "first_lr": 0.02,
        "first_epochs": 3,
    }
    r = Repeat(
        {"method.name": "finetune", "model.hidden": [48]}
        | {f"train.{key}": value for key, value in settings.items()}
    )
    assert [len(batches) for batches in r.batches.values()] == [60, 30, 30]
    schedules = torch.optim.lr_scheduler
    for task, batches in r.batches.items():
        own, warm = optimizer(r.trainable, 0.01 if task else 0.02), 6 if task else 8
        parts = [
            schedules.LinearLR(own, 1 / warm, total_iters=warm - 1),
            schedules.CosineAnnealingLR(own, len(batches) - warm),
        ]
        schedule = schedules.SequentialLR(own, parts, [warm])
        for b in batches:
            own.zero_grad()
            F.cross_entropy(r.model(b.x)[0], b.y).backward()
            own.step(), schedule.step()
    r.check(tolerance=1e-7)


@pytest.mark.parametrize("name", ["er", "mir", "derpp", "er-ace", "cls-er", "a-gem"])
def test_a_buffer_of_zero_replays_nothing(name):
    (run,) = trained(make_spec({"method.name": name, "method.buffer": 0}))
    assert list(run.trace.losses) == ["new"] and not len(run.memory.rows)
    if name != "er-ace":
        torch.testing.assert_close(weights(run), weights(trained(make_spec({"method.name": "finetune"}))[0]))


def test_forward_transfer_against_an_untrained_network():
    settings = {"data.scenario": "domain", "data.tasks": 2}
    r = Repeat(settings | {"train.eval_ahead": True})
    (first,) = trained(r.spec.stopped_after(1))
    untrained = build_network(r.spec.model, (1, 8, 8), 5, seed=0).double()
    x, y, _ = r.examples(1, split="test")
    expected = [
        100 * (logits.argmax(1) == y).double().mean().item() for logits in (first.net(0)(x), untrained(x)[0])
    ]
    assert records(r.spec)[0].scores()["fwt_untrained"] == pytest.approx(expected[0] - expected[1]) != 0
    assert torch.equal(everything(r.run), everything(trained(make_spec(settings))[0]))
