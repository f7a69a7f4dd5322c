"""Study files as people save them, and `--set` as they type it."""

from pathlib import Path

import numpy as np
import pytest

from cltune import CltuneError
from cltune.config.definition import load_study
from cltune.config.file import parse_override

CLEAN = """# Übung für λ
name = "étude"
seeds = [0, 1]

[data]
name = "digits"
normalize = true

[train]
lr = 0.001

[method]
name = "derpp"
buffer = 2000

[search.space]
"lambda.replay" = [0.25, 1]
"""


def meaning(path, *overrides):
    study = load_study(path, overrides)
    return study.name, [(arm.name, arm.repeats, [p.spec.key for p in arm.grid]) for arm in study.arms]


def save_arrays(path, shift=0.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x=np.random.default_rng(0).random((40, 3)) + shift, y=np.arange(40) % 4)


SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "capitals": CLEAN.replace("derpp", "DER++").replace("[train]\nlr", "[Train]\nLR").encode(),
    "quoted values": CLEAN.replace("0.001", '"1e-3"').replace("true", '"True"').encode(),
    "an exponent": CLEAN.replace("2000", "2e3").encode(),
    "an unquoted searched key": CLEAN.replace('"lambda.replay"', "lambda.replay").encode(),
    "a range": CLEAN.replace("[0.25, 1]", "{ low = 0.25, high = 1, log = true, points = 2 }").encode(),
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_mean_the_same(tmp_path, form):
    (tmp_path / "clean.toml").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "other.toml").write_bytes(SAME[form])
    assert meaning(tmp_path / "other.toml") == meaning(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("0.001", "0,001", "(at line 11, column 7), in `lr = 0,001`"),
        ("0.001", '"0,001"', "train.lr: must be a number, with a point and no comma, not '0,001'"),
        ("0.25, 1", "0,25, 1", "holds 0,25, which may be one number or two"),
        ("0.25, 1", "0,0625; 1", "at line 18"),
        ("0.25, 1", "0,25,0,5", "lambda.replay: lists 0 twice"),
        ("2000", "2.000", "method.buffer: 2.000 is ambiguous. Write 2 or 2000."),
        ("2000", '"2.000"', "method.buffer: 2.000 is ambiguous"),
        ('"derpp"', "derpp", "(at line 14, column 8), in `name = derpp`"),
        ('"derpp"', "“derpp”", "in `name = “derpp”`"),
        ("true", "True", "in `normalize = True`"),
        ("0.001", ".001", "in `lr = .001`"),
        ("lr =", "lr\u00a0=", r"in `lr\xa0= 0.001`"),
        ("normalize = true", 'root = "C:\\Users\\me"', "at line 8"),
        ('"derpp"', r'"C:\temp.py:Mine"', "'single quotes'"),
        ("2000", "true", "method.buffer: must be a number, not True"),
        ("2000", '"2,000"', "method.buffer: must be a whole number with no separators"),
        ("lr = 0.001", 'optimizer = "adam"\nbetas = 0.9', "train.betas: needs more values"),
        ("lr = 0.001", "lr = 0.001\nLR = 0.01", "train.lr: is given twice"),
        (CLEAN, "", "holds no settings"),
        (CLEAN, "# nothing yet", "holds no settings"),
    ],
)
def test_unclear_text_is_refused_with_its_cause(refusal, old, new, expected):
    assert expected in refusal(base=CLEAN.replace(old, new))


def test_another_encoding_is_refused(tmp_path):
    (tmp_path / "old.toml").write_bytes(CLEAN.encode("cp1252", errors="ignore"))
    with pytest.raises(CltuneError, match=r"old\.toml: line 1 is not UTF-8"):
        load_study(tmp_path / "old.toml")


def test_paths_start_from_the_study_file_or_home(tmp_path, monkeypatch, arms_of):
    for folder in ("my data", "home/my data", "elsewhere/my data"):
        save_arrays(tmp_path / folder / "a.npz")
    monkeypatch.chdir(tmp_path / "elsewhere")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))

    def root(written, *overrides):
        base = f'data = {{ name = "npz", tasks = 2, root = "{written}" }}\nmethod.name = "er"'
        return dict(arms_of("", *overrides, base=base)["default"].default.data.options)["root"]

    assert root("my data/a.npz") == tmp_path / "my data/a.npz"
    assert root("~/my data/a.npz") == tmp_path / "home/my data/a.npz"
    assert root("x", "data.root=my data/a.npz") == tmp_path / "elsewhere/my data/a.npz"
    assert root("x", "data.root=home/my data/a.npz") == tmp_path / "home/my data/a.npz"


def test_the_built_in_study_looks_for_data_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CltuneError) as caught:
        load_study(None, ["data.name=cifar10", "data.download=false"])
    assert str(tmp_path / "data") in str(caught.value)


def test_keys_follow_the_data_and_not_its_place(tmp_path, study_file):
    path = study_file(base='data = { name = "npz", tasks = 2, root = "a.npz" }\nmethod.name = "er"')
    save_arrays(tmp_path / "a.npz")
    save_arrays(tmp_path / "moved/b.npz")
    before = meaning(path)
    assert meaning(path, "data.root=moved/b.npz") == before
    save_arrays(tmp_path / "a.npz", shift=0.5)
    assert meaning(path) != before


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("train.lr=1e-3", "train.lr", 0.001),
        (" Train.LR = .5 ", "train.lr", 0.5),
        ("train.optimizer=ADAM", "train.optimizer", "adam"),
        ("model.hidden=[4,5]", "model.hidden", [4, 5]),
        ("model.hidden=4", "model.hidden", [4]),
        ("model.hidden=[]", "model.hidden", []),
        ("data.augment=True", "data.augment", True),
        ("data.per_class=none", "data.per_class", None),
        ('"lambda.replay"=2', "lambda.replay", 2),
        ('method={name="ewc", online=true}', "method.online", True),
    ],
)
def test_set_gives_the_value(arms_of, override, key, value):
    assert arms_of("", override)["default"].default.settings()[key] == value


def test_set_takes_lists_that_a_shell_has_unquoted(arms_of):
    arm = arms_of("", "orders=[natural,3]", "search.space.method.name=[ER,der]")["default"]
    assert arm.repeats.orders == ("natural", 3)
    assert arm.values("method.name") == ["er", "der"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[natural, [1,0], 2.5, true,]", ["natural", [1, 0], 2.5, True]),
        ("""[my file.py, "a, b", 'c]', "d\\"e"]""", ["my file.py", "a, b", "c]", 'd"e']),
        (r"[C:\data\λ.csv,m.py:Net,007]", [r"C:\data\λ.csv", "m.py:Net", "007"]),
        ("[a,b", "[a,b"),
    ],
)
def test_each_item_of_a_list_is_toml_or_text(text, value):
    assert parse_override(f"trainer.items={text}") == (("trainer", "items"), value)


def test_set_adds_an_arm_and_keeps_the_order_of_the_others(arms_of):
    tables = "[arms.one]\ntrain.lr = 1\n[arms.two]"
    added = ("arms.one.train.lr=2", "arms.one2={}", "arms.one2.train.lr=3", "arms.ema.train.ema=0.9")
    assert list(arms_of(tables, *added)) == ["one", "two", "one2", "ema"]


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("train.lr", "is not KEY=VALUE"),
        ("train.lr=", "has no value"),
        ("train.lr=0,1", "train.lr: must be a number, with a point and no comma"),
        ("train.lr=0.1 # x", "train.lr: must be a number"),
        ("lr=0.1", "Did you mean 'train.lr'?"),
        ("seeds=5", "seeds: must be a list"),
        ("arms.Lunch.train.lr=1", "Did you mean 'lunch'?"),
        ("arms.lnuch.train.lr=1", "Did you mean 'lunch'?"),
        ("train.ema=0.5", "every arm sets its own"),
        ("search.space.train.ema=[0.1,0.2]", "no arm inherits it"),
    ],
)
def test_bad_set_is_refused(refusal, override, expected):
    assert expected in refusal("[arms.lunch]\ntrain.ema = 0.9", override)


@pytest.mark.parametrize(
    ("arm", "warned"),
    [
        ('method.name = "er"\nmodel.name = "resnet"', True),
        ('method.name = "ewc"\nmodel.name = "resnet"', False),
        ('method.name = "er"', False),
        ('method.name = "er"\ntrain.optimizer = "adam"', True),
        ('method.name = "er"\ntrain.optimizer = "adam"\nsearch.space."train.lr" = [0.001, 0.01]', False),
    ],
)
def test_plan_warns_of_auto_where_it_has_missed(command, arm, warned):
    Path("s.toml").write_text(f'data.name = "digits"\nweighting.name = "auto"\n{arm}')
    assert ("behind a search" in " ".join(command("plan", "s.toml").split())) == warned
