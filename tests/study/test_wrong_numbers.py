"""Whole studies in which a wrong number once went unnoticed."""

import io
import json
import subprocess
import sys

import optuna
import pandas as pd
import pytest
from optuna_dashboard import get_note, save_note

import cltune
from cltune.study.__main__ import main
from cltune.study.api import load_results

STUDY = """
name = "s"
data = { name = "digits", tasks = 4, per_class = 24 }
model.hidden = [16]
train = { batch_size = 8, epochs = 2 }
method = { name = "er", buffer = 40 }
"""
LAMBDAS = "search.space.lambda.replay"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(overrides, study=STUDY):
        (tmp_path / "s.toml").write_text(study)
        return cltune.run_study("s.toml", overrides=overrides, workers=1)

    return run


def summary(capsys):
    capsys.readouterr()
    assert main(["export", "s", "--table", "summary"]) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


def shown():
    results = load_results("s")
    return optuna.load_study(study_name=results.arms[0].optuna_study, storage=results.storage)


@pytest.mark.slow
@pytest.mark.parametrize("dead", [[1e30, 1e29, 1e28], [300, 200, 100]], ids=["overflow", "collapse"])
@pytest.mark.parametrize("objective", ["forgetting", "bwt", "steps", "wca", "faa"])
def test_pruning_the_dashboard_and_the_report_agree_on_a_healthy_winner(run, objective, dead, capsys):
    runs = run(
        {"search.objective": objective, "search.prune": True, LAMBDAS: [*dead, 0.5, 1], "confirm": True}
    )
    searched = runs[runs["stage"] == "search"]
    assert list(searched["status"]) == ["diverged"] * 3 + ["complete"] * 2
    best = shown().best_params["lambda.replay"]
    assert best in (0.5, 1) and runs["lambda.replay"].iloc[-1] == best
    assert summary(capsys)["chosen"].item() == f"λ replay = {best:g}"


@pytest.mark.slow
def test_tpe_is_not_drawn_to_divergence(run):
    search = {"search.sampler": "tpe", "search.trials": 20, "search.objective": "steps"}
    runs = run(search | {LAMBDAS: {"low": 1e-12, "high": 1e30, "log": True}})
    assert (runs["status"][10:] == "complete").sum() >= 7  # of a third of the range


def test_the_dashboards_best_trial_follows_a_narrowed_grid_and_keeps_its_note(run):
    run({LAMBDAS: [0.001, 0.01, 1]})
    assert shown().best_params == {"lambda.replay": 1}
    save_note(shown(), get_note(shown()) + "\nmy own words")
    runs = run({LAMBDAS: [0.001, 0.01]})
    assert shown().best_value == runs["val_faa"].max() and len(shown().trials) == 2
    assert "my own words" in get_note(shown())


@pytest.mark.slow
@pytest.mark.parametrize("grid", [[0.01, 1], [0.01, 2]], ids=["default in it", "default not in it"])
@pytest.mark.parametrize("searched", ["data.name", "method.name"])
def test_the_default_column_is_the_default_or_empty(run, grid, searched, capsys):
    study = STUDY.replace('name = "digits", ' if searched == "data.name" else 'name = "er", ', "")
    names = ["digits"] if searched == "data.name" else ["er", "mir"]
    runs = run({LAMBDAS: grid, f"search.space.{searched}": names}, study)
    default = summary(capsys)["default_faa"].item()
    if searched == "data.name" and 1 in grid:
        assert default == pytest.approx(runs["faa"].iloc[1])
    else:
        assert pd.isna(default)


LATE = """
from cltune.methods import Method, Phase, Replay

class X(Method):
    def terms(self, task):
        return {"new": 1.0, "alpha": 1.0} if task >= 2 else {"new": 1.0}

    def learn(self, run, task):
        yield Phase(replay=Replay(20))

    def loss(self, net, batch, state):
        parts = batch.cross_entropy(net(batch.x))
        return {"new": parts["new"]} | (%s if state.task.index >= 2 else {})
"""


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ('{"alpha": parts["memory"]}', "KeyError: 'memory' (late.py, line 13)"),
        ('{"beta": parts["replay"]}', "`loss` returns 'beta' in task 3"),
        ("{}", "declares the term 'alpha' but does not return it"),
    ],
)
def test_plan_tries_later_tasks_and_failed_runs_are_not_counted_as_trained(
    run, tmp_path, terms, cause, capsys
):
    (tmp_path / "late.py").write_text(LATE % terms)
    (tmp_path / "s.toml").write_text(STUDY + "[arms.good]\n[arms.late]\nmethod.name = 'late.py:X'")
    assert main(["plan", "s.toml"]) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: s.toml: method.name: in a trial of task 3") and cause in error
    assert main(["run", "s.toml", "--workers", "1", "--no-report"]) == 1
    assert "s: 1 runs trained, 0 already stored." in capsys.readouterr().out
    (tmp_path / "late.py").write_text(LATE % '{"alpha": parts["replay"]}')
    assert main(["plan", "s.toml"]) == 0


CALLER = """
import ctypes, gc, json, logging, os, random, signal, socket, numpy, torch

def state():
    parts = torch.backends.cuda.matmul, torch.backends.mkldnn
    flags = [getattr(part, "fp32_precision", None) for part in parts]
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    settings = torch.get_num_threads(), torch.is_grad_enabled(), socket.getdefaulttimeout(), flags
    settings += gc.get_threshold(), gc.get_freeze_count()
    return repr([settings, generators, logging.root.handlers, signal.getsignal(15), own_variables()])

def own_variables():
    return {name: value for name, value in os.environ.items() if "THREADS" in name}

torch.set_num_threads(2), torch.set_grad_enabled(False), torch.set_float32_matmul_precision("medium")
if hasattr(torch.backends, "fp32_precision"):
    torch.backends.cudnn.conv.fp32_precision = "ieee"
opened, cdll = [], ctypes.CDLL
import sklearn.datasets  # where rich is installed, importing this draws from Python's generator
before = state()
import cltune
from cltune.study.__main__ import main
from cltune.study.api import load_results
import cltune.study.coordinator
ctypes.CDLL = lambda name, *rest, **more: opened.append(name) or cdll(name, *rest, **more)
runs = cltune.run_study("s.toml", storage="caller", workers=1)
assert main(["run", "s.toml", "--storage", "again", "--workers", "1", "--no-report"]) == 0
assert state() == before and torch.get_float32_matmul_precision() == "medium"
assert None not in opened, "the C library was opened, as for mallopt"
print(json.dumps(runs["faa"].tolist()))
"""


@pytest.mark.slow
def test_the_callers_process_is_left_as_it_was_and_changes_no_number(run):
    expected = run({})["faa"].tolist()
    done = subprocess.run([sys.executable, "-c", CALLER], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == expected
