"""The user's own methods, weightings, models and data."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cltune
from cltune.config.definition import load_study
from cltune.plugins.plugin import find_plugin

EXAMPLES = Path(__file__).parents[2] / "studies" / "own"
TOY = {"seeds": [0], "orders": [0]}
HEADER = """from dataclasses import dataclass
from pathlib import Path
import torch
from torch import nn
from cltune.methods import Method, Phase
from cltune.methods.replaying.replay import ER
from cltune.weighting import Weighting
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """On a busy machine, the threads of a small convolution spend their time waiting for each other."""
    monkeypatch.setattr("cltune.workers.execute.cores", lambda: 1)


def best_by_arm(example, storage, overrides):
    runs = cltune.run_study(EXAMPLES / example, storage=storage, workers=1, overrides=TOY | overrides)
    assert set(runs["status"]) == {"complete"}
    return runs.groupby("arm")["faa"].max()


# A network that knows only the last task gets 20, 50 with task identity, or 33 on the stripes.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "overrides", "floor"),
    [
        ("method.toml", {"search.space": {}}, 50),
        ("weighting.toml", {"lambda.replay": 1}, 50),
        ("model.toml", {"train.epochs": 2, "data.tasks": 3}, 70),
        ("data.toml", {"lambda.replay": 1}, 50),
    ],
)
def test_the_examples_learn(tmp_path, example, overrides, floor):
    assert (best_by_arm(example, tmp_path, overrides) > floor).all()


def test_the_pretrained_example_learns(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the hub does not serve the weights: {type(error).__name__}")
    small = {"lambda.replay": 1, "data.tasks": 2, "data.per_class": 16, "data.test": 0.05}
    small |= {"data.validation": 0.02, "model.side": 32}
    assert best_by_arm("pretrained.toml", tmp_path, small).item() > 40  # chance is 10


def test_an_edit_is_trained_again_and_a_change_of_line_ends_is_not(tmp_path, study_file):
    path, plugin = study_file(), tmp_path / "net.py"
    plugin.write_text("from torch import nn\nfrom sizes import WIDTH\nnet = lambda: nn.Linear(8, WIDTH)\n")
    (tmp_path / "sizes.py").write_text("WIDTH = 2\n")

    def run():
        overrides = {"model": {"name": "net.py:net"}, "keep_models": True}
        key = cltune.run_study(path, storage=tmp_path / "s", workers=1, overrides=overrides)["run"].item()
        return key, sum(
            value.numel() for value in cltune.load_model(key, storage=tmp_path / "s").parameters()
        )

    first = run()
    plugin.write_bytes(plugin.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert run() == first
    (tmp_path / "sizes.py").write_text("WIDTH = 3\n")
    key, parameters = run()
    assert key != first[0] and parameters > first[1]


IMPORTS = {
    "a module": ("import helper\nf = lambda: helper.VALUE", "helper.py"),
    "inside a function": ("def f():\n    from helper import VALUE\n    return VALUE", "helper.py"),
    "relative": ("from . import helper\nf = lambda: helper.VALUE", "helper.py"),
    "a package": ("import kit\nf = lambda: kit.VALUE", "kit/__init__.py"),
    "a dotted name": ("import kit.deep.part\nf = lambda: kit.deep.part.VALUE", "kit/deep/part.py"),
    "from a folder": ("from kit import part\nf = lambda: part.VALUE", "kit/part.py"),
    "through a cycle": ("import first\nf = lambda: first.second.helper.VALUE", "helper.py"),
}


@pytest.mark.parametrize("form", IMPORTS)
def test_each_version_of_a_neighbour_has_its_own_digest_and_code(tmp_path, form):
    source, neighbour = IMPORTS[form]
    (tmp_path / "first.py").write_text("import second")
    (tmp_path / "second.py").write_text("import first, helper")
    (tmp_path / "my plug-in.v2.py").write_text(source)
    (tmp_path / neighbour).parent.mkdir(parents=True, exist_ok=True)
    plugins = []
    for value in (1, 2):
        (tmp_path / neighbour).write_text(f"VALUE = {value}")
        plugins.append(find_plugin("my plug-in.v2.py:f", tmp_path, "model.name"))
    assert plugins[0].digest != plugins[1].digest
    assert [plugin.load()() for plugin in plugins] == [1, 2]
    assert not {"helper", "kit"} & sys.modules.keys()


def test_a_worker_needs_none_of_the_files(tmp_path):
    (tmp_path / "code/kit").mkdir(parents=True)
    (tmp_path / "code/kit/part.py").write_text("VALUE = 7")
    (tmp_path / "code/main.py").write_text(IMPORTS["from a folder"][0])
    sent = pickle.dumps(find_plugin("code/main.py:f", tmp_path, "model.name"))
    shutil.rmtree(tmp_path / "code")
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).load()())"
    assert (
        subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True).stdout.strip() == b"7"
    )


def test_moving_a_plug_in_keeps_its_runs(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "copy")
    here, there = (load_study(folder / "method.toml").arms[0] for folder in (EXAMPLES, tmp_path / "copy"))
    assert here.default.key == there.default.key


def test_an_installed_package_is_followed_and_an_edit_is_not_run_as_the_old_code(tmp_path, monkeypatch):
    (tmp_path / "lab_package").mkdir()
    (tmp_path / "lab_package/__init__.py").write_text("from .inner import f")
    (tmp_path / "lab_package/inner.py").write_text("f = lambda: 1")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_plugin("lab_package:f", Path(), "model.name").load()() == 1
    (tmp_path / "lab_package/inner.py").write_text("f = lambda: 2")
    with pytest.raises(cltune.CltuneError, match="Restart Python"):
        find_plugin("lab_package:f", Path(), "model.name")


MODULES = """
class Shaped(nn.Linear):
    def __init__(self, width=3, *, input_shape):
        super().__init__(input_shape[-1], width)

class Plain(nn.Linear):
    def __init__(self, width=3):
        super().__init__(8, width)
"""


@pytest.mark.parametrize(
    "model",
    [
        {"name": "mine.py:Shaped", "width": "4"},
        {"name": "mine.py:Plain", "width": 4.0},
        {"name": "torch.nn:Linear", "in_features": 8, "out_features": 4},
    ],
)
def test_a_module_may_take_input_shape_or_not(tmp_path, study_file, model):
    (tmp_path / "mine.py").write_text(HEADER + MODULES)
    overrides = {"model": model, "keep_models": True}
    key = cltune.run_study(study_file(), storage=tmp_path, workers=1, overrides=overrides)["run"].item()
    assert next(cltune.load_model(key, storage=tmp_path).parameters()).shape == (4, 8)


def test_a_file_option_counts_by_its_content(tmp_path, arms_of):
    (tmp_path / "mine.py").write_text(HEADER + "def f(Files: list[Path]):\n    return nn.Flatten()")
    keys = []
    for name, content in (("a", "1"), ("b", "1"), ("a", "22")):
        (tmp_path / name).write_text(content)
        keys.append(arms_of("", f"model={{name='mine.py:f', Files=['{name}']}}")["default"].default.key)
    assert keys[0] == keys[1] != keys[2]


def method(body):
    return f"class X(ER):\n    def {body}"


BROKEN = [
    ("method", "def X(:", "SyntaxError", "line 8"),
    ("method", "1 / 0", "ZeroDivisionError", "mine.py, line 8"),
    ("method", "import absent_library", "ModuleNotFoundError", "absent_library"),
    ("method", "raise SystemExit(3)", "SystemExit", "line 8"),
    ("method", "class x(ER): ...", "no class or function 'X'", "Did you mean 'x'?"),
    ("method", "class X(Weighting): ...", "subclass of", "cltune.methods.Method"),
    ("method", "class X(Method):\n    alpha: float = 1.0", "X has options", "@dataclass(frozen=True)"),
    ("method", "class X(ER):\n    buffer: int = 5", "X has options", "@dataclass(frozen=True)"),
    ("method", "@dataclass(frozen=True)\nclass X(ER):\n    buffer = 5", "X.buffer", "needs a type"),
    ("method", method("terms(self, task): return ['new']"), "`terms`", "dict"),
    ("method", method("terms(self, task): return {'New': 1}"), "'New'", "lower-case"),
    ("method", method("terms(self, task): return {'new': None}"), "default λ", "None"),
    ("method", method("terms(self): return {}"), "must take (self, task)", "terms"),
    ("method", method("learn(self, run, task): return Phase()"), "`learn`", "yield"),
    ("method", method("loss(self, net, batch, state): return net(batch.x).sum()"), "`loss`", "not Tensor"),
    ("method", method("loss(self, net, batch, state): return {'new': net(batch.x)}"), "'new'", "scalar"),
    ("method", method("penalty(self, state): return {'l1': torch.ones(())}"), "'l1'", "['new']"),
    ("weighting", "class X(ER): ...", "subclass of", "cltune.weighting.Weighting"),
    ("weighting", "class X(Weighting):\n    learned = True", "`gradient`", "learned"),
    ("weighting", "class X(Weighting):\n    def gradient(self, w, s, losses): return s", "learned", "both"),
    (
        "weighting",
        "class X(Weighting):\n    def weights(self, w, s): return w.sum()",
        "`weights`",
        "each term",
    ),
    ("model", "X = lambda: 3", "nn.Module", "not int"),
    ("model", "X = lambda: nn.Linear(5, 5)", "(1, 8, 8)", "RuntimeError"),
    ("model", "X = lambda: nn.Flatten(0)", "one tensor of features", "(batch, d)"),
    ("data", "X = lambda: None", "NoneType", "(train, test)"),
    ("data", "X = lambda: open('absent')", "FileNotFoundError", "mine.py, line 8"),
    ("data", "X = lambda normalize=True: None", "'normalize'", "Rename"),
]


@pytest.mark.parametrize(("kind", "source", "cause", "detail"), BROKEN)
def test_a_broken_plug_in_is_named_before_training(tmp_path, refusal, kind, source, cause, detail):
    (tmp_path / "mine.py").write_text(HEADER + source)
    message = refusal("", f"{kind}={{name='mine.py:X'}}")
    assert message.startswith(f"{kind}.name: ") and cause in message and detail in message


@pytest.mark.parametrize(("name", "cause"), [("absent.py:X", "no file"), ("absent:X", "no module")])
def test_a_missing_plug_in(refusal, name, cause):
    assert f"method.name: there is {cause}" in refusal("", f"method.name={name}")
