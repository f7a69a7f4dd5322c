"""The command line."""

import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cltune
from cltune import registry

GRID = '[search.space]\n"lambda.replay" = [0.5, 2]\n[arms.fixed]\n[arms.ema]\ntrain.ema = 0.9'
REPEATS = 'seeds = [0, 1]\norders = ["natural", 3]'


def imported_by(*commands):
    script = f"""
import sys
from cltune.study.__main__ import main
for arguments in {commands!r}:
    try:
        status = main(arguments)
    except SystemExit as stop:
        status = stop.code
    print("status", status, file=sys.stderr)
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stderr.splitlines()
    return [int(line.split()[1]) for line in lines if line.startswith("status ")], set(lines[-1].split())


@pytest.mark.slow
def test_the_starter_runs(command):
    assert "cltune run study.toml" in command("init")
    printed = command(
        "run",
        "study.toml",
        "--workers",
        1,
        "--set",
        "seeds=[0]",
        "--set",
        "orders=[0]",
        "--set",
        "verdict={runs=3, settings='chosen'}",
        "--unset",
        "robustness",
    )
    assert "my-study: 46 runs trained, 0 already stored." in printed
    assert {"[verdict]", "[robustness]"} <= set(Path("study.toml").read_text(encoding="utf-8").split())
    assert "has the best final average accuracy" in printed and "against the next" in printed
    assert Path(printed.partition("Report:")[2].splitlines()[0].strip()).is_file()
    assert "sqlite:///storage/cltune.db" in printed
    assert cltune.load_runs("my-study")["faa"].max() > 50


def test_init_overwrites_nothing(command):
    Path("study.toml").write_text("mine")
    assert "exists already" in command("init", status=2)
    assert Path("study.toml").read_text() == "mine"


def test_list_shows_every_name_with_terms_and_options(command):
    printed = command("list")
    assert all(f"\n  {name}: " in printed for names in registry.BUILT_IN.values() for name in names)
    assert "new (1), logits (0.3), replay (0.5)" in printed and "root (required)" in printed


@pytest.mark.slow
def test_plan_run_status_and_export_agree(command, study_file):
    path = study_file(GRID, REPEATS)
    assert "16 runs needed, 0 already stored, 16 to train." in command("plan", path)
    assert "No study is stored" in command("status")
    assert not list(Path().iterdir())
    assert "16 runs trained" in command("run", path, "--workers", 1, "--no-report")
    assert "16 runs needed, 16 already stored, 0 to train." in command("plan", path)
    assert "24 runs needed, 16 already stored, 8 to train." in command("plan", path, "--set", "seeds=[0,1,2]")
    assert "0 runs trained, 16 already stored" in command("run", path, "--no-report")
    status = [line.split() for line in command("status", "tiny").splitlines()]
    assert status[0][-1] == "finished" and ["ema", "8", "0", "0", "0"] in status

    rows = pd.read_csv(io.StringIO(command("export", "tiny", "--format", "csv")))
    assert len(rows) == len(rows.drop_duplicates(["arm", "lambda.replay", "seed", "order"])) == 16
    assert set(rows["order"]) == {"natural", "3"} and set(rows["status"]) == {"complete"}
    scores = ["val_faa", "faa", "aaa", "wca", "bwt"]
    assert rows[scores].to_numpy() == pytest.approx(cltune.load_runs("tiny")[scores].to_numpy(), abs=1e-12)
    assert rows["faa"].between(1, 100).all()
    assert "Did you mean 'tiny'?" in command("export", "tini", status=2)

    statuses, modules = imported_by(["export", "tiny"], ["status"], ["report", "tiny", "--out", "out"])
    assert statuses == [0, 0, 0] and "torch" not in modules and list(Path("out").glob("*.html"))


def test_help_and_oversized_studies_need_no_heavy_import(command, study_file):
    path = study_file("[search.space]\n" + "".join(f"train.k{n} = {list(range(100))}\n" for n in range(6)))
    statuses, modules = imported_by(["--help"], ["run", "--help"], ["init"], ["run", str(path)])
    assert statuses == [0, 0, 0, 2] and not modules & {"torch", "numpy", "optuna", "sqlalchemy"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--set", "train.lrr=1"], "tiny.toml: train.lrr: [train] has no such key. Did you mean 'lr'?"),
        (["--device", "gpu"], "--device: cannot be 'gpu'"),
        (["--device", "cuda:99"], "--device: there is no cuda:99 here"),
        (["--workers", "0"], "--workers: must be a whole number"),
        (["--checkpoint-seconds", "nan"], "--checkpoint-seconds: must be a finite number"),
        (["--storage", "mysql://host/db"], "--storage"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, study_file, arguments, expected):
    assert expected in command("run", study_file(), *arguments, status=2)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["run", "plan", "export", "report", "status"])
def test_something_missing_is_named(command, name):
    assert command(name, "absent", status=2).startswith("error: ")
    assert not list(Path().iterdir())


def test_failed_runs_exit_with_1(command, study_file, tmp_path):
    (tmp_path / "late.py").write_text(
        "from cltune.methods import Method\n"
        "class Late(Method):\n"
        "    def learn(self, run, task):\n"
        "        yield from super().learn(run, task)\n"
        "        raise ValueError('too late')\n"
    )
    arguments = ("--set", "method.name=late.py:Late", "--workers", 1, "--no-report")
    assert "ValueError: too late" in command("run", study_file(), *arguments, status=1)
    assert 'late.py", line 5' in command("status", "tiny")


@pytest.mark.parametrize(
    "start", [[Path(sys.executable).with_name("cltune")], [sys.executable, "-m", "cltune.study"]]
)
def test_both_entry_points(start, tmp_path):
    done = subprocess.run([*start, "plan", "absent.toml"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.startswith("error: absent.toml: there is no such file")


def test_the_example_study_plans_unchanged(command, shared, fashion_root):
    printed = command("plan", shared / "example-study.toml", "--set", f"data.root={fashion_root}")
    assert "fashion-er: 200 runs needed, 0 already stored, 200 to train." in printed
