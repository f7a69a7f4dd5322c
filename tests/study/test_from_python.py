"""Studies as dictionaries, with classes and functions that have no file."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import cltune
from cltune.config.objects import reference_to

NOTEBOOK = Path(__file__).parents[2] / "studies" / "notebook.ipynb"
TINY = {"name": "s", "seeds": [0], "orders": [0], "data": {"name": "digits", "tasks": 2, "per_class": 8}}
CELL = """
import dataclasses, numpy as np, torch
SCALE, NAMES, TABLE, WEIGHTS = 2, {"a", "b"}, np.arange(3), torch.ones(2)
def helper(x, shift=1):
    return SCALE * x + shift + len(NAMES) + TABLE.sum() + WEIGHTS.sum() + sum(k in {"p", "q"} for k in "pq")
@dataclasses.dataclass(frozen=True)
class Thing:
    size: int = 3
    @property
    def twice(self):
        return helper(self.size)
    def __post_init__(self):
        super().__init__()
"""
COUNTING = """
import dataclasses
from cltune.methods import Method
calls = []
@dataclasses.dataclass(frozen=True)
class Counting(Method):
    def loss(self, net, batch, state):
        calls.append(1)
        return batch.cross_entropy(net(batch.x))
"""


def cell(text, file="<cell 1>"):
    space = {"__name__": "__main__"}
    exec(compile(text, file, "exec"), space)
    return space


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dictionary_is_its_file():
    runs = cltune.run_study(TINY | {"method.name": "finetune", "train": {"lr": 0.03}}, workers=1)
    Path("s.toml").write_text(
        'seeds = [0]\norders = [0]\nmethod.name = "finetune"\ntrain.lr = 0.03\n'
        'data = { name = "digits", tasks = 2, per_class = 8 }'
    )
    assert cltune.run_study("s.toml", workers=1)["run"].tolist() == runs["run"].tolist()


@pytest.mark.parametrize(
    ("study", "message"), [(TINY | {"method.name": "er", "train.lrr": 1}, "^train.lrr"), (3, "not int")]
)
def test_a_bad_study_is_named(study, message):
    with pytest.raises(cltune.CltuneError, match=message):
        cltune.run_study(study)


def test_the_same_cell_gives_the_same_plugin_wherever_it_stands(tmp_path):
    again = cell("\n\n# a remark\n" + CELL, "<cell 9>")["Thing"]
    assert reference_to(cell(CELL)["Thing"], tmp_path) == reference_to(again, tmp_path)


@pytest.mark.parametrize(
    "edit", [("= 2,", "= 3,"), ('"b"', '"c"'), ("arange(3)", "arange(4)"), ("ones", "zeros"),
             ("shift=1", "shift=2"), ("int = 3", "int = 4"), ("+ shift", "- shift"), ('"q"}', '"r"}')],
)  # fmt: skip
def test_any_edit_that_it_depends_on_gives_another(tmp_path, edit):
    assert reference_to(cell(CELL)["Thing"], tmp_path) != reference_to(
        cell(CELL.replace(*edit))["Thing"], tmp_path
    )


def test_loading_it_leaves_the_users_class_alone(tmp_path):
    space = cell(CELL)
    first = reference_to(space["Thing"], tmp_path)
    assert cell(Path(first.rpartition(":")[0]).read_text())["Thing"]().twice == 16
    space["SCALE"] = 0
    assert space["Thing"]().twice == 10 and reference_to(space["Thing"], tmp_path) != first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import threading\nlock = threading.Lock()\ndef f(seed, order): return lock", "cannot be stored"),
        ("import mine\ndef f(seed, order): return mine.score()", "your module mine"),
        ("from mine import score\ndef f(seed, order): return score()", "your module mine"),
        ("def f(seed, order):\n    import mine", "your module mine"),
    ],
)
def test_what_cannot_be_tracked_is_refused(tmp_path, monkeypatch, text, message):
    Path("mine.py").write_text("def score(): return {'faa': 50}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "mine", None)
    del sys.modules["mine"]
    with pytest.raises(cltune.CltuneError, match=f"^trainer.name: .*{message}"):
        cltune.run_study({"trainer": {"name": cell(text)["f"]}})


@pytest.mark.slow
def test_a_trainer_is_trained_again_only_after_an_edit():
    def run(score):
        text = f"SCORE = {score}\ndef f(seed, order): return dict(faa=SCORE + seed, val_faa=SCORE)"
        return cltune.run_study({"seeds": [0, 1], "orders": [0], "trainer.name": cell(text)["f"]}, workers=2)

    first, again, edited = run(50), run(50), run(60)
    assert first.equals(again) and first["faa"].tolist() == [50, 51] and edited["faa"].tolist() == [60, 61]


@pytest.mark.slow
def test_workers_do_not_run_a_script_that_has_no_main_guard():
    study = TINY | {"seeds": [0, 1], "method.name": "finetune"}
    Path("script.py").write_text(
        "import cltune\nprint('begun', file=open('starts', 'a'), flush=True)\n"
        f"print(*cltune.run_study({study}, workers=2, stack=1)['status'])"
    )
    printed = subprocess.check_output([sys.executable, "script.py"], text=True, timeout=300)
    assert printed == "complete complete\n" and Path("starts").read_text() == "begun\n"


@pytest.mark.slow
def test_a_model_and_a_weighting_may_be_given_themselves():
    space = cell(
        "import dataclasses, torch\nfrom cltune.weighting import Weighting\n"
        "def model(input_shape): return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 8))\n"
        "@dataclasses.dataclass(frozen=True)\nclass Plain(Weighting): pass"
    )
    arms = {"own": {"weighting.name": space["Plain"]}, "fixed": {}}
    study = TINY | {"model.name": space["model"], "method.name": "er", "search.space": {"lambda.replay": [2]}}
    runs = cltune.run_study(study | {"arms": arms}, workers=2)
    assert set(runs["status"]) == {"complete"} and runs["faa"].nunique() == 1 < runs["run"].nunique()


@pytest.mark.slow
def test_state_in_a_notebooks_variable_is_noticed(caplog):
    study = TINY | {"seeds": [0, 1], "method.name": cell(COUNTING)["Counting"]}
    assert set(cltune.run_study(study)["status"]) == {"complete"}
    assert "each run trains alone" in caplog.text


@pytest.mark.slow
def test_the_notebook_runs_in_a_real_kernel_and_trains_nothing_in_a_second(tmp_path):
    def outputs():
        book = nbformat.read(NOTEBOOK, as_version=4)
        NotebookClient(book, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
        return [output for own in book.cells for output in own.get("outputs", ())]

    first = outputs()
    shown = json.dumps(first)
    assert "application/vnd.plotly.v1+json" in shown and "points of final average accuracy" in shown
    assert "smoothing: " in shown and not [
        own for own in first if "runs |" in own.get("text", "") and own.name == "stderr"
    ]
    before = cltune.load_runs("smoothing")
    outputs()
    assert cltune.load_runs("smoothing").equals(before) and set(before["status"]) <= {"complete", "diverged"}
