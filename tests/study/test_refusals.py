"""What cannot work, or would be ignored, is refused with the key and a way out."""

import pytest
from torch import nn

DIGITS = list(range(10))


@pytest.mark.parametrize(
    ("overrides", "key", "advice"),
    [
        (["method.bufer=5"], "method.bufer", "Did you mean 'buffer'?"),
        (["method.lr=0.1"], "method.lr", "Did you mean 'train.lr'?"),
        (["model.nmae=mlp"], "model.nmae", "Did you mean 'name'?"),
        (["data.task=3"], "data.task", "Did you mean 'tasks'?"),
        (["trian.lr=1"], "trian.lr", "Did you mean 'train'?"),
        (["seed=1"], "seed", "Did you mean 'seeds'?"),
        (["method=er"], "method", "such as method.name"),
        (["method.name=ecw"], "method.name", "Did you mean 'ewc'?"),
        (["method.name=mine.py"], "method.name", "mine.py:NAME"),
        (["lambda.reply=1"], "lambda.reply", "Did you mean 'replay'?"),
        (["lambda.replay=[1,2]"], "lambda.replay", "[search.space]"),
        (["lambda.replay={low=1,high=2}"], "lambda.replay.low", "[search.space]"),
        (["lambda.replay=-1"], "lambda.replay", "greater than or equal to 0"),
        (["lambda.new=0"], "lambda.new", "greater than 0"),
        (["train.lr=0"], "train.lr", "greater than 0"),
        (["train.lr=nan"], "train.lr", "finite"),
        (["train.lr=true"], "train.lr", "a number"),
        (["train.batch_size=2.5"], "train.batch_size", "whole number"),
        (["train.ema=99"], "train.ema", "less than 1, not 99"),
        (["data.tasks=11"], "data.tasks", "from 1 to 10"),
        (["train.optimizer=adam", "train.momentum=0.9"], "train.momentum", "Use train.betas"),
        (["train.steps=5", "train.epochs=2"], "train.epochs", "only one"),
        (["method.name=ewc", "method.buffer=5"], "method.buffer", "ewc has no such key"),
        (["method.name=ewc", "method.decay=0.5"], "method.decay", "method.online = true"),
        (["method.name=finetune", "weighting.clip=1"], "weighting.clip", "nothing to weigh"),
        (["method.name=finetune", "weighting.name=uncertainty"], "weighting.name", '"fixed"'),
        (["method.name=packnet"], "data.scenario", '"task"'),
        (["data.root=somewhere"], "data.root", "digits has no such key"),
        (["data.name=mnist", "data.download=false"], "data.root", "idx"),
        (["search.trials=5"], "search.trials", "search.sampler"),
        (["search.tune_on.name=mnist"], "search.tune_on.name", '"transfer"'),
        (["search.space={}", "search.prune=true"], "search.prune", "nothing to choose"),
        (["search.space.lr=[1,2]"], "search.space.lr", "Did you mean 'train.lr'?"),
        (["search.space.lambda.reply=[1,2]"], "search.space.lambda.reply", "Did you mean 'replay'?"),
        (["search.space.lambda.reply=default"], "search.space.lambda.reply", "'lambda.replay'?"),
        (["search.space.train.lr=0.1"], "search.space.train.lr", "a list of values"),
        (["search.space.train.lr=[0.1,-1]"], "train.lr", "greater than 0"),
        (["search.space.train.lr={low=1,high=2}"], "search.space.train.lr", "`points`"),
        (["search.space.train.lr={low=2,high=1,points=3}"], "search.space.train.lr", "low below high"),
        (
            ["search.space.train.lr={low=1,high=2,points=1}"],
            "search.space.train.lr.points",
            "greater than or equal to 2",
        ),
        (["search.space.train.lr={low=1,high=2,step=1}"], "search.space.train.lr.step", "points"),
        (
            [
                "model={name='resnet',width=2}",
                "search.sampler=tpe",
                "search.space.model.depth={low=8,high=20}",
            ],
            "model.depth",
            "6n + 2",
        ),
        (
            ["search.sampler=tpe", "search.space.model.hidden={low=2,high=9}"],
            "search.space.model.hidden",
            "lists",
        ),
        (["seeds=[1,1]"], "seeds", "twice"),
        (["seeds=[-1]"], "seeds", "greater than or equal to 0"),
        (["orders=[[0,1]]"], "orders", "each of the 10 classes"),
        ([f"orders=[natural,{DIGITS}]"], "orders", "one order"),
        ([f"orders={DIGITS[::-1]}"], "orders", f"[{DIGITS[::-1]}]"),
        (["confirm.seeds=[0]"], "confirm.seeds", "fresh"),
        (["confirm.seed=[5]"], "confirm.seed", "seeds"),
    ],
)
def test_bad_settings(refusal, overrides, key, advice):
    message = refusal("", *overrides)
    assert message.startswith(f"{key}: ") and advice in message


@pytest.mark.parametrize("table", ["train", "search", "search.space", "lambda"])
def test_a_top_level_key_under_a_table(refusal, table):
    assert refusal(f"[{table}]\nseeds = [0, 1]").startswith(f"{table}.seeds: seeds belongs at the top")


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ("[arms.a]\n[arms.b]\ntrain.lr = 0", "arms.b.train.lr: must be greater"),
        ("[arms.a]\nema = 0.9", "arms.a.ema: unknown key. Did you mean 'train.ema'?"),
        ("[arms.lr-0.1]\ntrain.lr = 0.1", '[arms."lr-0.1"]'),
        ('[[arms]]\nname = "a"', "each arm is a table"),
        ('[arms.a]\n[arms.b]\nmethod.name = "wsn"', "(in the arm 'b')"),
    ],
)
def test_mistakes_in_arms(refusal, tables, expected):
    assert expected in refusal(tables)


def axes(count, values):
    return "[search.space]\n" + "".join(f"train.key{n} = {list(range(values))}\n" for n in range(count))


TOO_LARGE = {
    "1,000,000,000,000 configurations": (axes(6, 100),),
    "configurations, more than": (axes(15_000, 2),),
    "more values than": ("", "search.space.train.lr={low=1,high=2,points=1000000000000}"),
    "search.trials": ("", "search.sampler=tpe", "search.trials=1000000"),
    "seeds: has 100,000 entries": ("", f"seeds={list(range(100_000))}"),
    "1,000,000 runs": ("", f"seeds={list(range(1000))}", f"orders={list(range(1000))}"),
    "arms: there are 201": ("".join(f"[arms.a{n}]\n" for n in range(201)),),
    "1,000,000 bytes": ("#" * 1_000_000,),
    "data.tasks": ("", "data.permute=true", "data.tasks=1000000"),
    "model.hidden: 1,000,000,000 units": ("", "model.hidden=[1000000000]"),
    "model.hidden: 5,000 layers": ("", f"model.hidden={[1] * 5000}"),
    "model.hidden: has at least": ("", "model.hidden=[100000,100000]"),
    "model.depth": ("", "model={name='resnet',depth=600000002}"),
    "model.width": ("", "model={name='resnet',width=5000}"),
    "method: has at least": ("", "data.scenario=task", "method={name='hnet',chunk=1000000000}"),
}


@pytest.mark.parametrize("expected", TOO_LARGE)
def test_limits(refusal, expected):
    message = refusal(*TOO_LARGE[expected])
    assert expected in message and "limit" in message


def test_equal_budgets_count_towards_the_limit(refusal):
    arms = "".join(f"[arms.a{n}]\nsearch.seed = {n}\n" for n in (1, 2))
    tables = f'[search]\nsampler = "tpe"\n{arms}[arms.b]\nsearch.trials = 15000'
    assert "limit of 20,000" in refusal(tables)


def test_a_plug_in_too_large_is_refused_before_it_is_initialised(tmp_path, refusal, monkeypatch):
    (tmp_path / "wide.py").write_text("from torch import nn\ndef wide():\n    return nn.Linear(64, 1000)\n")
    monkeypatch.setattr("cltune.engine.checks.sizes.MAX_PARAMETERS", 50_000)
    monkeypatch.setattr(nn.Linear, "reset_parameters", lambda _: pytest.fail("the memory was touched"))
    assert refusal("", "model={name='wide.py:wide'}").startswith("model: has at least 64,000 parameters")
