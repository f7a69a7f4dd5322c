"""The adapters for Mammoth and PyCIL, against stand-ins that log as those libraries do."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import cltune

EXAMPLES = Path(__file__).parents[2] / "studies" / "outside"
MAMMOTH = """
import argparse, os, pathlib
assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
parser = argparse.ArgumentParser(allow_abbrev=False)
flags = "dataset model buffer_size lr n_epochs alpha beta seed permute_classes non_verbose results_path"
for flag in flags.split():
    parser.add_argument(f"--{flag}", required=True)
args = parser.parse_args()
for setting, last in (("class-il", "np.float64(80.5)"), ("task-il", "99.0")):
    (folder := pathlib.Path(args.results_path, setting, args.dataset, args.model)).mkdir(parents=True)
    cells = f"'accuracy_1_task1': 90.0, 'accuracy_1_task2': 60.0, 'accuracy_2_task2': {last}"
    (folder / "logs.pyd").write_text("{'device': device(type='cpu'), " + cells + "}\\n")
"""
PYCIL = """
import json, sys
given = json.load(open(sys.argv[2]))
assert sys.argv[1] == "--config"
assert (given["seed"], given["memory_size"], given["device"]) == ([1993], 500, [-1])
print("[trainer.py] => CNN: {'total': 91.0, '00-09': 91.0, 'old': 0, 'new': 91.0}")
print("[trainer.py] => NME: {'total': 90.0, '00-09': 90.0, 'old': 0, 'new': 90.0}")
print("[trainer.py] => CNN: {'total': 55.0, '00-09': np.float64(20.0), '10-19': np.float64(90.0)}")
print("[trainer.py] => NME: {'total': 70.25, '00-09': np.float64(60.0), '10-19': np.float64(80.5)}")
"""
SOURCES = "models/derpp.py models/utils/a.py utils/a.py datasets/a.py backbone/a.py convs/a.py trainer.py"


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name in (*SOURCES.split(), "exps/icarl.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('{"model_name": "icarl", "init_cls": 10, "increment": 10}')
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def run(library, main, *more):
        (tmp_path / "main.py").write_text(main)
        shutil.copy(EXAMPLES / f"from_{library}.py", tmp_path)
        text = (EXAMPLES / f"{library}.toml").read_text()
        last = '"memory_size={memory}"' if library == "pycil" else '"--non_verbose", "1"'
        (study := tmp_path / "s.toml").write_text(text.replace(last, ", ".join([last, *map(repr, more)])))
        one = {"conditions.trainer.memory": [500]} if library == "pycil" else {"trainer.alpha": 1}
        return cltune.run_study(
            study, storage=tmp_path / "storage", overrides={"seeds": [1993]} | one, device="cpu"
        )

    return run


@pytest.mark.parametrize(
    ("arguments", "scores"),
    [
        (("mammoth", MAMMOTH), [70.25, 30]),
        (("pycil", PYCIL, "dataset=cifar100"), [70.25, 30]),
        (("pycil", PYCIL, "head=CNN"), [55, 71]),
    ],
    ids=["mammoth", "icarl's nearest mean", "the linear head"],
)
def test_their_logs_are_read(run, arguments, scores):
    assert run(*arguments)[["faa", "forgetting"]].to_numpy().tolist() == [scores]


@pytest.mark.parametrize("arguments", [("pycil", "increment=5"), ("mammoth", "--eval_epochs=1")])
def test_what_they_cannot_report_by_task_is_refused_before_training(run, tmp_path, arguments):
    runs = run(arguments[0], "open('trained', 'w')", arguments[1])
    assert list(runs["status"]) == ["failed"] and not (tmp_path / "trained").exists()
