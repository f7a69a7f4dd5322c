"""What a study gets when it says little: defaults that learn, and that may be written out."""

from pathlib import Path

import numpy as np
import pytest
import torch
from building import METHODS
from sklearn.datasets import load_digits, load_wine
from torchvision import models

import cltune
from cltune import registry
from cltune.engine.fast.traits import build_network
from cltune.options import implied_options, options_of
from cltune.results.study import LATE_DEFAULTS
from cltune.spec import Split, Train

DIGITS = 'data.name = "digits"\nmethod.name = "er"'
# They keep no examples, so without the task they can do little but learn the last of five.
FORGETFUL = ("finetune", "finetune-head", "scratch", "ewc", "l2", "si", "mas", "lwf", "predkd-featkd")


@pytest.fixture
def spec_of(arms_of):
    return lambda *overrides, base=DIGITS: arms_of("", *overrides, base=base)["default"].default


@pytest.fixture
def score(command):
    def score(method, data=None, orders=(0, 1, 2), **tables):
        study = {"name": "s", "orders": list(orders), "data": {"name": "digits"} | (data or {})}
        runs = cltune.run_study(study | {"method": {"name": method}} | tables, workers=1)
        assert set(runs["status"]) == {"complete"}
        return runs["val_faa"].mean()

    return score


@pytest.mark.parametrize(
    ("overrides", "keys", "sampler"),
    [
        ((), ["lambda.replay", "train.lr"], "race"),
        (("train.lr=0.05",), ["lambda.replay"], "race"),
        (("method.name=finetune",), ["train.lr"], "race"),
        (("method.name=simplecil",), [], "grid"),
        (("weighting.name=auto",), [], "grid"),
        (("search.sampler=grid",), ["lambda.replay", "train.lr"], "grid"),
        (("search.prune=true",), ["lambda.replay", "train.lr"], "grid"),
        (("search.objective=seconds",), ["lambda.replay", "train.lr"], "grid"),
        (("search.protocol=per-task",), ["lambda.replay", "train.lr"], "grid"),
        (("search.space.lambda.replay=default",), ["lambda.replay"], "grid"),
        (("search.space.lambda.replay=[1,4]",), ["lambda.replay"], "grid"),
    ],
)
def test_the_default_search_races_the_rate_beside_the_weights(arms_of, overrides, keys, sampler):
    arm = arms_of("", "search.objective=faa", *overrides, base=DIGITS)["default"]
    assert (list(arm.space), arm.search.sampler, arm.margin is None) == (keys, sampler, sampler == "grid")


def test_each_optimiser_keeps_its_own_rates_in_the_default_search(arms_of):
    def arm(*overrides):
        return arms_of("[search]", *overrides, base=DIGITS)["default"]

    assert arm().values("train.lr")[1:4] == [0.00625, 0.025, 0.1]
    assert arm("method.name=hnet").values("train.lr")[1:4] == [0.00025, 0.001, 0.004]
    assert {point.spec.during(0).train.lr for point in arm("train.first_optimizer=adam").grid} == {0.001}


@pytest.mark.parametrize("method", ["er", "derpp", "joint"])
def test_the_usual_methods_reach_about_90_on_digits(score, method):
    assert score(method) > 86


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(set(METHODS) - {"l2p", "packnet", "wsn"}))
def test_no_method_diverges_or_stays_at_chance(score, method):
    narrow = {"method.width": 500} if method == "ranpac" else {}
    assert score(method, orders=(0, 1), **narrow) > (12 if method in FORGETFUL else 25)
    if method in (*FORGETFUL, "hnet") and method != "scratch":
        assert score(method, {"scenario": "task"}) > 85


@pytest.mark.slow
@pytest.mark.parametrize("method", ["si", "mas", "cls-er"])
def test_no_default_weight_diverges_on_larger_data(score, fashion_root, method):
    assert score(method, {"name": "fashion-mnist", "root": fashion_root}, orders=(0, 1)) > 15


def test_a_hypernet_learns_from_many_inputs(score):
    assert score("hnet", {"size": 48, "scenario": "task"}, orders=[0], model={"hidden": [16]}) > 95


def test_gdumb_gets_enough_passes_over_its_memory(spec_of, fashion_root):
    assert (
        spec_of("method.name=gdumb", "data.name=fashion-mnist", f"data.root={fashion_root}").train.epochs == 7
    )


def test_subnetworks_are_no_worse_than_fine_tuning(score):
    packnet, wsn, plain = (score(name, {"scenario": "task"}) for name in ("packnet", "wsn", "finetune"))
    assert min(packnet, wsn) >= plain > 85


def test_er_ace_learns_its_last_task_over_many_epochs(score):
    train = {"epochs": 10, "batch_size": 16, "lr": 0.05}
    assert score("er-ace", orders=[7], seeds=[41], train=train, **{"method.buffer": 200}) > 85
    assert score("er-ace", orders=[0]) > 85  # its last epoch leaves two examples over


def test_one_pass_stays_where_it_trains(spec_of, arms_of, tmp_path):
    assert [spec_of(f"train.batch_size={size}").train.epochs for size in (1, 4, 32)] == [1, 1, 10]
    np.savez(tmp_path / "d.npz", x=np.random.default_rng(0).random((14_000, 2)), y=np.arange(14_000) % 10)
    assert spec_of("data.name=npz", "data.root=d.npz", "train.batch_size=512").train.epochs == 1
    assert spec_of("method.name=ridge").train.epochs == spec_of("train.warmup=0.5").train.epochs == 1
    arms = arms_of(
        'search.space."train.batch_size" = [4, 32]\narms = { a = {}, b.method.buffer = 9 }', base=DIGITS
    )
    assert {point.spec.train.epochs for arm in arms.values() for point in arm.grid} == {10}


def test_what_was_chosen_is_shown_in_every_output(command):
    arms = "arms = { er = {}, slow.train.ema = 0.999, wsn.method.name = 'wsn' }"
    Path("s.toml").write_text(f"{DIGITS}\ndata.scenario = 'task'\nmodel.hidden = [8]\n{arms}")
    said = (
        "Chosen by cltune: train.epochs = 10; for slow, train.ema lowered to 0.978, as a slower average "
        "cannot follow so short a run; for wsn, train.optimizer = adam and train.lr = 0.001."
    )
    assert said in " ".join(command("plan", "s.toml").split())
    assert said in " ".join(command("run", "s.toml", "--workers", 1).split())
    assert said in next(Path("storage").rglob("index.html")).read_text(encoding="utf-8")


def test_each_optimiser_has_its_own_rate(score, spec_of, arms_of):
    assert score("joint", train={"optimizer": "adam"}) > 90
    first = spec_of("train.first_optimizer=adamw")
    assert [first.during(task).train.lr for task in (0, 1)] == [0.001, 0.1]
    (arm,) = arms_of('search.space."train.optimizer" = ["sgd", "adam"]', base=DIGITS).values()
    assert [point.spec.train.lr for point in arm.grid] == [0.1, 0.001]


def test_a_rate_for_sgd_never_reaches_a_method_that_needs_adam(arms_of, refusal):
    arms = arms_of("train.lr = 0.05\narms = { er = {}, hnet.method.name = 'hnet' }", base=DIGITS)
    assert [(arm.default.train.optimizer, arm.default.train.lr) for arm in arms.values()] == [
        ("sgd", 0.05),
        ("adam", 0.001),
    ]
    assert refusal("train.lr = 0.05", "method.name=hnet", base=DIGITS).startswith(
        "train.lr: is a rate for SGD"
    )


def test_tables_and_inputs_of_any_size_are_standardised(score, spec_of):
    load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)
    assert score("joint", {"name": "table", "root": "wine.csv", "label": "target", "tasks": [2, 1]}) > 90
    x, y = load_digits(return_X_y=True)
    for factor in (1e-3, 1):
        np.savez("d.npz", x=x * factor, y=y)
        assert score("er", {"name": "npz", "root": "d.npz"}) > 80
    np.savez("d.npz", x=x / 16, y=y)
    assert not spec_of("data.name=npz", "data.root=d.npz").split.normalize


def test_an_average_follows_a_short_run(score, spec_of, arms_of):
    (arm,) = arms_of('search.space."train.ema" = [0.99, 0.999]', base=DIGITS).values()
    assert arm.values("train.ema") == [0.99, 0.999]
    train = {"epochs": 10, "batch_size": 16, "lr": 0.05, "ema": 0.999}
    assert score("er", train=train) > 85 > 30 > score("er", train=train | {"ema_limit": False})
    assert spec_of("train.ema=0.95").train.ema == 0.95
    assert spec_of("train.ema=0.99", "method.name=rar").train.ema == 0.99


def test_digits_are_not_mirrored(score):
    cropped, flipped = (score("joint", {"augment": True} | own) for own in ({}, {"flip": True}))
    assert cropped > flipped + 5


def test_photographs_are_still_mirrored(spec_of, fashion_root):
    assert spec_of("data.name=fashion-mnist", f"data.root={fashion_root}", "data.augment=true").split.flip


def test_blurry_tasks_are_scored_over_all_examples(arms_of):
    objectives = (
        arms_of("", *own, base=DIGITS)["default"].search.objective
        for own in ([], ["data.blurry=0.1"], ["data.blurry=0.1", "search.objective=faa"])
    )
    assert list(objectives) == [("faa",), ("pooled",), ("faa",)]


@pytest.fixture
def pretrained(tmp_path):
    torch.save(models.squeezenet1_1().state_dict(), tmp_path / "w.pt")
    return ['model={name="torchvision", arch="squeezenet1_1", weights="w.pt"}']


def test_a_pretrained_network_gets_the_size_that_it_was_trained_at(spec_of, pretrained):
    def side(*more):
        return build_network(spec_of(*pretrained, *more).model, (1, 8, 8), 2, 0).backbone.resize.size

    assert (side(), side("model.size=32")) == ((224, 224), (32, 32))
    assert spec_of(*pretrained, "model.size=224", "model.normalize=true").key == spec_of(*pretrained).key


def test_no_weighting_raises_the_rate_of_a_pretrained_model(spec_of, pretrained, tmp_path):
    torch.save(torch.nn.Linear(64, 4).state_dict(), tmp_path / "layer.pt")
    (tmp_path / "mine.py").write_text(
        "import torch\ndef make(load=False):\n    layer = torch.nn.Linear(64, 4)\n"
        f"    load and layer.load_state_dict(torch.load({str(tmp_path / 'layer.pt')!r}))\n"
        "    return torch.nn.Sequential(torch.nn.Flatten(), layer, torch.nn.LayerNorm(4))\n"
    )
    fresh = ["model.name=mine.py:make"]
    for model, most in ((pretrained, 1), ([*fresh, "model.load=true"], 1), (fresh, 16)):
        auto, balanced = (
            spec_of(*model, f"weighting.name={name}").weighting for name in ("auto", "balanced")
        )
        assert auto.build().largest_step == balanced.build().scale(0.001) == most


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"l2p"}))
def test_writing_out_any_default_keeps_the_key(arms_of, method):
    given = [f"method.name={method}", "data.scenario=task", "data.augment=true"]
    (arm,) = arms_of("", *given, base=DIGITS).values()
    written = {key: value for key, value in arm.default.values().items() if value is not None}
    written |= {"train.first_lr": arm.default.train.lr}
    idle = arm.reader.configure(written).unused
    assert (
        arm.point({key: value for key, value in written.items() if key not in idle}).spec.key
        == arm.default.key
    )


def test_the_defaults_that_were_once_unset_keep_the_released_key(spec_of):
    late = ["train.schedule=constant", "train.head=full", "method.memory=reservoir", "method.updates=1"]
    keys = {spec_of("train.epochs=1", *own).key for own in ([], late, ["train.head=none", "train.warmup=0"])}
    assert keys == {"2207053f8b96e217301246bbea722ce0"}


def test_the_defaults_of_earlier_formats_are_all_listed():
    owners = [("data", Split), ("train", Train)]
    owners += [("method", registry.import_attribute(path)) for path in registry.BUILT_IN["method"].values()]
    late = {f"{kind}.{n}": options_of(own)[n].default for kind, own in owners for n in implied_options(own)}
    assert late == LATE_DEFAULTS


def test_a_trainers_own_list_may_be_written_out(spec_of, tmp_path):
    (tmp_path / "t.py").write_text("def train(seed, order, layers=[4, 2]): ...")
    plain, same, other = (
        spec_of(*own, base='trainer.name = "t.py:train"').key
        for own in ([], ["trainer.layers=[4, 2]"], ["trainer.layers=[4]"])
    )
    assert plain == same != other
