"""What an arm inherits, and what it searches."""

import numpy as np
import pytest

import cltune

REPLAY = '[search.space]\n"lambda.replay" = [0.5, 2]\n'
SGD_RATES = [0.0015625, 0.00625, 0.025, 0.1, 0.4]
ER_GRID = [0.0625, 0.25, 1, 4, 16]
EWC_GRID = [0.1, 1, 10, 100, 1000]


def searched(arm):
    return {key: arm.values(key) for key in arm.space}


def test_an_arm_inherits_only_what_it_can_use(arms_of):
    tables = """buffer = 50
        [train]
        momentum = 0.9
        [arms.er]
        [arms.ewc]
        method.name = "ewc"
        train.optimizer = "adam"
    """
    arms = arms_of(tables)
    er, ewc = (arm.default.settings() for arm in arms.values())
    assert (er["method.buffer"], er["train.momentum"]) == (50, 0.9)
    alone = arms_of("", "method.name=ewc", "train.optimizer=adam")["default"]
    assert ewc == alone.default.settings() and arms["ewc"].default.key == alone.default.key


@pytest.mark.parametrize(
    ("tables", "start"),
    [
        ('buffer = 5\n[arms.a]\nmethod.name = "ewc"\n[arms.b]\nmethod.name = "l2"', "method.buffer: "),
        ('[arms.a]\n[arms.b]\nmethod = { name = "ewc", buffer = 5 }', "arms.b.method.buffer: "),
        (REPLAY + '[arms.a]\nmethod.name = "ewc"', "search.space.lambda.replay: "),
        (REPLAY + "[arms.a]\nlambda.replay = 1", "search.space.lambda.replay: would be ignored"),
        (REPLAY + "[arms.a]\nsearch.space = {}", "search.space.lambda.replay: would be ignored"),
    ],
)
def test_a_key_that_no_arm_uses_is_refused(refusal, tables, start):
    assert refusal(tables).startswith(start)


def test_spaces_merge_key_by_key(arms_of):
    tables = """"train.lr" = { low = 1, high = 3, points = 3 }
        [arms.all]
        [arms.wider]
        search.space."lambda.replay" = [7]
        search.space."train.batch_size" = [5, 6]
        [arms.pinned]
        train.lr = 9
        [arms.none]
        search.space = {}
    """
    arms = arms_of(REPLAY + tables)
    assert searched(arms["all"]) == {"lambda.replay": [0.5, 2], "train.lr": [1, 2, 3]}
    assert searched(arms["wider"]) == {
        "lambda.replay": [7],
        "train.lr": [1, 2, 3],
        "train.batch_size": [5, 6],
    }
    assert [(p.spec.train.lr, p.params) for p in arms["pinned"].grid] == [
        (9, {"lambda.replay": value}) for value in (0.5, 2)
    ]
    assert searched(arms["none"]) == {}


def test_set_stops_a_search_in_every_arm_and_starts_none(arms_of):
    tables = """[search.space]
        "train.lr" = [1, 2]
        [arms.heir]
        [arms.own]
        train.ema = 0.9
        search.space."train.lr" = [3, 4]
    """
    for arm in arms_of(tables, "train.lr=5").values():
        assert [(point.spec.train.lr, point.params) for point in arm.grid] == [(5, {})]
    arms = arms_of(tables, "arms.own.train.lr=5")
    assert (searched(arms["heir"]), searched(arms["own"])) == ({"train.lr": [1, 2]}, {})


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ("", {}),
        ("[search]", {"lambda.replay": ER_GRID, "train.lr": SGD_RATES}),
        ("[search]\n[lambda]\nreplay = 3", {"train.lr": SGD_RATES}),
        ("[search.space]", {}),
        ('[search.space]\n"train.lr" = [1]', {"train.lr": [1]}),
        (
            '[search.space]\n"train.lr" = [1]\n"lambda.replay" = "Default"',
            {"train.lr": [1], "lambda.replay": ER_GRID},
        ),
        (REPLAY + '[arms.er]\n[arms.default]\nmethod.name = "ewc"', {"lambda.penalty": EWC_GRID}),
        (REPLAY + '[arms.er]\n[arms.default]\nmethod.name = "ewc"\nlambda.penalty = 3', {}),
        (REPLAY + '[arms.er]\n[arms.default]\nmethod.name = "finetune"', {}),
    ],
)
def test_default_grids(arms_of, tables, expected):
    assert searched(arms_of(tables)["default"]) == expected


def test_searched_methods_each_get_their_own_keys(arms_of):
    tables = """[search.space]
        "method.name" = ["Finetune", "ER", "ewc"]
        "lambda.penalty" = "default"
        "method.buffer" = { low = 10, high = 21, points = 4 }
        "weighting.clip" = [1, 2]
    """
    points = [
        point.params for point in arms_of(tables, 'search.objective=["faa","memory_bytes"]')["default"].grid
    ]
    expected = [{"method.name": "finetune"}]
    for clip in (1, 2):
        common = {"weighting.clip": clip}
        expected += [common | {"method.name": "er", "method.buffer": size} for size in (10, 14, 17, 21)]
        expected += [common | {"method.name": "ewc", "lambda.penalty": value} for value in EWC_GRID]
    assert len(points) == len(expected) and all(point in points for point in expected)


def test_a_searched_optimizer_takes_only_its_own_options(arms_of):
    tables = '[search.space]\n"train.optimizer" = ["adam", "sgd"]\n"train.momentum" = [0, 0.9]'
    trains = [point.spec.train for point in arms_of(tables)["default"].grid]
    assert [(train.optimizer, train.momentum) for train in trains] == [("adam", 0), ("sgd", 0), ("sgd", 0.9)]


def test_a_sampler_draws_whole_numbers_for_conditional_keys_and_lists(study_file, tmp_path):
    tables = """[search]
        sampler = "random"
        trials = 6
        objective = ["faa", "memory_bytes"]
        [search.space]
        "method.name" = ["finetune", "er"]
        "method.buffer" = { low = 10, high = 99 }
        "model.hidden" = { low = 2, high = 9, points = 3 }
    """
    runs = cltune.run_study(study_file(tables), storage=tmp_path / "storage", workers=1)
    sizes = runs["method.buffer"].dropna()
    assert list(runs["status"]) == ["complete"] * 6 and len(sizes) and (sizes % 1 == 0).all()


def test_a_root_is_not_inherited_from_another_kind_of_data(tmp_path, arms_of, refusal):
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).random((40, 3)), y=np.arange(40) % 4)
    base = 'data = { name = "npz", root = "a.npz", tasks = 2 }\nmethod.name = "er"\n[arms.own]'
    assert str(tmp_path / "data") in refusal(
        '[arms.b]\ndata = { name = "mnist", download = false }', base=base
    )
    assert "data.root: is required" in refusal('[arms.b]\ndata.name = "folders"', base=base)
    arms = arms_of('[arms.b]\ndata.name = "digits"\n[arms.c]\ndata = { name = "NPZ", test = 0.5 }', base=base)
    assert len({arm.default.fingerprint for arm in arms.values()}) == 3


def test_standard_sets_share_a_root(refusal, tmp_path):
    base = 'data = { name = "cifar10", root = "sets", download = false }\nmethod.name = "er"'
    assert str(tmp_path / "sets") in refusal('[arms.a]\ndata.name = "cifar100"', base=base)


def test_a_baseline_does_not_inherit_a_protocol(arms_of):
    tables = '[search]\nprotocol = "first-k"\n[arms.er]\n[arms.floor]\nmethod.name = "finetune"'
    arms = arms_of(tables, "data.tasks=3", "train.lr=0.1")
    assert [arm.search.protocol for arm in arms.values()] == ["first-k", "whole"]


def test_an_arm_may_confirm_where_the_study_does_not(arms_of):
    arms = arms_of("[arms.a]\n[arms.b]\nconfirm.seeds = [7]", top="confirm = false")
    assert arms["a"].confirm is None and arms["b"].confirm.seeds == (7,)


@pytest.mark.parametrize("same", ["", "train.lr = 0.1", 'method.name = "ER"', "seeds = [1, 0]"])
def test_two_arms_that_are_the_same_are_refused(refusal, same):
    message = refusal(f"[arms.a]\n[arms.b]\n{same}", top="seeds = [0, 1]")
    assert message.startswith("arms.b: is the same as the arm 'a'")


def test_arms_that_differ_only_in_their_search_are_kept(arms_of):
    tables = '[arms.a]\n[arms.b]\nsearch.objective = "aaa"\n[arms.c]\nsearch.sampler = "random"'
    arms = arms_of(REPLAY + tables)
    assert list(arms) == ["a", "b", "c"] and arms["c"].search.trials == 2


@pytest.fixture
def finding(tmp_path):
    """An arm whose weighting sets the weights itself."""
    source = "from cltune.weighting import Weighting\nclass Own(Weighting):\n    sets_lambdas = True"
    (tmp_path / "own.py").write_text(source)
    return '\n[arms.fixed]\n[arms.own]\nweighting.name = "own.py:Own"\n'


@pytest.mark.parametrize(
    "tables", ["[search]", REPLAY, "[lambda]\nreplay = 3", '[search.space]\n"lambda.replay" = "default"']
)
def test_a_weighting_that_sets_the_weights_inherits_no_lambda(arms_of, finding, tables):
    arms = arms_of(tables + finding)
    assert [(point.params, point.spec.lambdas) for point in arms["own"].grid] == [
        ({}, (("new", 1), ("replay", 1)))
    ]
    assert {dict(point.spec.lambdas)["replay"] for point in arms["fixed"].grid} != {1}


@pytest.mark.parametrize(
    "own",
    ["lambda.replay = 2", "search.space.lambda.replay = [1, 2]", 'search.space.lambda.replay = "default"'],
)
def test_a_weighting_that_sets_the_weights_refuses_a_lambda_of_its_arm(refusal, finding, own):
    assert refusal(finding + own).startswith("arms.own.lambda.replay: would be ignored: the weighting own.py")
