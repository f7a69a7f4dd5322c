"""After any edit, a study gives what a new storage would give, or is refused with the cause."""

import functools
import importlib
import os
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import cltune

SMALL = {"data": {"name": "digits", "tasks": 2, "per_class": 8}, "method": {"name": "joint"}}
SMALL["train"] = {"epochs": 3}
# Every part is one digit of the score, so no edit can hide behind another.
SCORE = """
import importlib, json, os, sys
from pathlib import Path

import profile

OWN = 0


def score(named):
    sys.path.insert(0, os.getcwd())
    sys.dont_write_bytecode = True
    sys.modules.pop("late", None)
    listed = sum(int(path.read_text()) for path in Path("parts").glob("*.txt"))
    digits = [OWN, profile.VALUE, importlib.import_module("late").VALUE, listed]
    digits += [int(Path(name).read_text()) for name in (named, "settings.txt")]
    return 10 + sum(digit / 10**place for place, digit in enumerate(digits))


def train(seed, order, data):
    return {"val_faa": score(data), "faa": score(data)}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(train(0, 0, sys.argv[1].removeprefix("--data="))))
"""
FILES = ("main.py", "profile.py", "late.py", "parts", "data.csv", "settings.txt")
TRAINERS = {
    "function": {"name": "main.py:train", "data": "data.csv"},
    "command": {"command": ["{python}", "-B", "main.py", "--data=data.csv", "{result}", "{seed}"]},
}


def write(path, text):
    """As an archive or `cp -p` would, with no change of time."""
    Path(path).write_text(text)
    os.utime(path, (1e9, 1e9))


def edit(file, digit):
    if file == "parts":  # files come and go
        shutil.rmtree("parts", ignore_errors=True)
        Path("parts").mkdir()
        for number in range(digit + 1):
            write(f"parts/{number}.txt", str(min(number, 1)))
    elif file == "main.py":
        write(file, SCORE.replace("OWN = 0", f"OWN = {digit}"))
    else:
        write(file, f"VALUE = {digit}" if file.endswith(".py") else str(digit))


def run(study, storage="storage", **options):
    return cltune.run_study({"name": "s"} | study, storage=storage, **options)


@pytest.fixture(autouse=True)
def here(command, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(Path("../cache").resolve()))


@pytest.mark.parametrize("kind", TRAINERS)
@settings(max_examples=3)
@given(order=st.permutations(FILES), digits=st.lists(st.integers(1, 3), min_size=6, max_size=6))
def test_every_kind_of_edit_to_a_trainer_shows(tmp_path_factory, kind, order, digits):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("edits"))
        state, keys = dict.fromkeys(FILES, 0), {}
        for file in FILES:
            edit(file, 0)
        for file, digit in [(order[0], 0), *zip(order, digits, strict=True), (order[-1], 0)]:
            edit(file, digit)
            state[file] = digit
            (row,) = run({"trainer": TRAINERS[kind]}).itertuples()
            assert row.faa == pytest.approx(
                10 + sum(d / 10**at for at, d in enumerate(state.values())), abs=1e-9
            )
            assert keys.setdefault(row.faa, row.run) == row.run  # so undoing an edit trains nothing


def test_the_cause_is_named_and_what_a_trainer_writes_is_no_edit(command, caplog):
    write("settings.txt", "50")
    Path("main.py").write_text(
        "import json, subprocess, sys\n"
        "open(sys.argv[1], 'a').write('a line')\n"
        "subprocess.run(['sh', '-c', 'sleep 0.02; date +%N > made.txt'])\n"
        "open('made.txt').read()\n"
        "json.dump({'faa': int(open('settings.txt').read())}, open(sys.argv[2], 'w'))\n"
    )
    write(
        "s.toml", 'seeds = [0, 1]\ntrainer.command = ["{python}", "main.py", "log.txt", "{result}", "{seed}"]'
    )
    start = functools.partial(command, "run", "s.toml", "--no-report", "--workers", "1")
    assert "2 runs trained" in start() and "0 runs trained" in start()
    write("settings.txt", "60")
    assert "2 runs trained" in start() and "0 runs trained" in start()
    assert "settings.txt, which its code reads, has changed" in caplog.text


def test_a_checkpoint_that_compiled_code_saves_and_python_loads_is_no_edit(command):
    write(
        "t.py",
        "import torch\ndef train(seed, order):\n    torch.save(torch.rand(3), 'best.pt')\n"
        "    return {'faa': 50 + torch.load('best.pt').sum().item()}\n",
    )
    write("s.toml", 'seeds = [0, 1, 2, 3]\ntrainer.name = "t.py:train"')
    start = functools.partial(command, "run", "s.toml", "--no-report", "--workers", "1")
    assert "4 runs trained" in start() and "0 runs trained" in start()


@pytest.mark.parametrize("named", ["data/score", "data"])
def test_what_is_named_to_a_program_that_is_not_python_shows(named):
    Path("data").mkdir()
    script = "f=$0; [ -d $f ] && f=$f/score; printf '{\"faa\": %s}' $(cat $f) > $CLTUNE_RESULT"
    for score in (50, 60):
        write("data/score", str(score))
        assert run({"trainer": {"command": ["sh", "-c", script, named, "{seed}"]}})["faa"][0] == score


def test_a_command_keeps_its_own_sitecustomize(monkeypatch):
    Path("site").mkdir()
    write("site/sitecustomize.py", "SCORE = 70")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    code = "import sitecustomize, sys; open(sys.argv[1], 'w').write('{\"faa\": %d}' % sitecustomize.SCORE)"
    assert run({"trainer": {"command": ["{python}", "-c", code, "{result}", "{seed}"]}})["faa"][0] == 70


@pytest.mark.parametrize("where", ["at import", "when built"])
def test_a_file_that_a_plug_in_opens_shows(where):
    read = 'int(open("width.txt").read())'
    top, used = (f"WIDTH = {read}", "WIDTH") if where == "at import" else ("", read)
    write(
        "mine.py",
        f"from torch import nn\n{top}\ndef make():\n"
        f"    return nn.Sequential(nn.Flatten(), nn.Linear(64, {used}))",
    )
    found = []
    for width in (2, 9, 2):
        write("width.txt", str(width))
        found += run(SMALL | {"model": {"name": "mine.py:make"}})[["parameters", "run"]].values.tolist()
    assert [count for count, _ in found] == [160, 685, 160] and found[0] == found[2]


CELL = """
import copy, functools
import numpy as np
from torch import nn

class Settings:
    gain = 1.0

SLOPES, MASK = {"first": 0.5}, np.ones(8, "f")

@functools.cache
def shift(depth=1):
    return shift(depth - 1) if depth else 0.0

def make(scale=1.0):
    net = copy.deepcopy(BACKBONE)
    net[1].weight.data.mul_(scale * Settings.gain).add_(shift())
    net[1].weight.data[MASK == 0] = 0
    return nn.Sequential(net, nn.LeakyReLU(SLOPES["first"]))
"""
CELL_EDITS = [
    "BACKBONE.requires_grad_(False)",
    "BACKBONE[1].weight.data[0] += 1",
    "Settings.gain = 3.0",
    "SLOPES['first'] = 0.0",
    "MASK[:4] = 0",
    "make.__defaults__ = (0.1,)",
    "@functools.cache\ndef shift():\n    return 0.2",
]


@pytest.fixture(scope="module")
def notebook():
    def notebook():
        torch.manual_seed(0)
        cells = {"__name__": "__main__", "BACKBONE": nn.Sequential(nn.Flatten(), nn.Linear(64, 8))}
        exec(CELL, cells)
        return cells

    return notebook


@settings(max_examples=2)
@given(edits=st.permutations(CELL_EDITS))
def test_every_kind_of_edit_in_a_notebook_shows(tmp_path_factory, notebook, edits):
    cells, folder, seen = notebook(), tmp_path_factory.mktemp("notebook"), []
    for place, cell in enumerate(["", *edits]):
        exec(cell, cells)
        study = SMALL | {"model": {"name": cells["make"]}}
        kept, new = (run(study, folder / name)[["run", "faa", "parameters"]] for name in ("kept", str(place)))
        assert kept["run"][0] not in seen and kept.drop(columns="run").equals(new.drop(columns="run"))
        seen.append(kept["run"][0])


@pytest.mark.slow
def test_a_cached_helper_reaches_other_workers(notebook):
    runs = run(SMALL | {"model": {"name": notebook()["make"]}, "seeds": [0, 1]}, workers=2, stack=1)
    assert list(runs["status"]) == ["complete"] * 2


def test_what_is_known_only_by_its_name_is_refused(notebook):
    cells = notebook()
    exec("class Gain:\n    def __reduce__(self):\n        return 'GAIN'\nSettings.gain = Gain()", cells)
    with pytest.raises(cltune.CltuneError, match=r"model\.name: it uses GAIN, .* cannot be tracked"):
        run(SMALL | {"model": {"name": cells["make"]}})


@pytest.fixture
def module(monkeypatch):
    write("my_tools.py", "import random\nLIMITS = {'top': 1}\nSTARTED = random.random()\n")
    write(
        "my_trainer.py",
        "import my_tools\nBOOST = 0\nUNUSED = 0\nclass Base:\n    score = 49\n"
        "def bonus():\n    return BOOST + my_tools.LIMITS['top'] + 0 * my_tools.STARTED\n"
        "def train(seed, order):\n    return {'faa': Base.score + bonus()}\n",
    )
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("my_trainer")
    del sys.modules["my_trainer"], sys.modules["my_tools"]


@pytest.mark.parametrize(
    ("cell", "named"),
    [
        ("m.BOOST = 10", "my_trainer.BOOST"),
        ("m.Base.score = 10", "my_trainer.Base.score"),
        ("m.bonus = lambda: 10", "my_trainer.bonus"),
        ("m.my_tools.LIMITS['top'] = 10", "my_tools.LIMITS"),
    ],
)
def test_a_variable_that_was_set_from_outside_its_module_is_refused(module, cell, named):
    exec(cell, {"__name__": "__main__", "m": module})
    with pytest.raises(cltune.CltuneError, match=rf"trainer\.name: {named} is not what \w+\.py sets it to"):
        run({"trainer": {"name": module.train}})


def test_a_module_that_is_as_its_file_has_it_runs(module):
    module.UNUSED = types.SimpleNamespace()
    assert run({"trainer": {"name": module.train}})["faa"][0] == 50


def test_class_folders_that_swap_their_names_are_decoded_again():
    for split, shades in (("train", range(40, 50)), ("test", range(50, 53))):
        for place, name in enumerate("ab" if split == "train" else "ba"):
            Path(f"images/{split}/{name}").mkdir(parents=True)
            for shade in shades:
                Image.fromarray(np.uint8([[200, shade], [shade, 200]][place : place + 1])).save(
                    path := f"images/{split}/{name}/{shade}.bmp"
                )
                os.utime(path, (1e9, 1e9))
    study = {"data": {"name": "folders", "root": "images", "tasks": 1}, "method": {"name": "ridge"}}
    assert run(study)["faa"][0] == 0
    for old, new in ("ax", "ba", "xb"):
        Path(f"images/test/{old}").rename(f"images/test/{new}")
    assert run(study)["faa"][0] == 100
