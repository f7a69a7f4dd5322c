"""Each idea is decided in one place, so no two outputs disagree."""

import re
from pathlib import Path

import optuna
import pytest
from optuna_dashboard import get_note
from synthetic import Planted, study

import cltune
from cltune.report import analysis as analysing
from cltune.report import dashboard
from cltune.report.notebook import Analysis
from cltune.study.__main__ import main
from cltune.study.api import load_results

TRAINER = """
def train(seed, order, alpha=1, buffer_weight=1, buffer_size=1, n_iters=1):
    score = 60 + seed % 3 - abs(alpha - 4) - abs(buffer_weight - 4) + n_iters
    return {"val_faa": score, "faa": score}
"""
OUTSIDE = 'seeds = [0, 1, 2]\ntrainer.name = "train.py:train"\n'


@pytest.fixture
def outside(command):
    def run(text):
        Path("train.py").write_text(TRAINER)
        Path("s.toml").write_text(OUTSIDE + text)
        return " ".join(command("run", "s.toml", "--workers", "1").split())

    return run


def test_a_run_groups_and_compares_its_arms_once(outside, monkeypatch):
    calls = []
    for name in ("group_arms", "compare"):
        function = getattr(analysing, name)
        monkeypatch.setattr(analysing, name, lambda *given, f=function: calls.append(f.__name__) or f(*given))
    assert "better +3.0" in outside("arms = { a = { trainer.alpha = 4 }, b = {} }")
    assert sorted(calls) == ["compare", "group_arms"]


def test_the_bar_names_the_setting_that_the_study_chooses_and_stores(
    study_file, tmp_path, capsys, monkeypatch
):
    from cltune.study import coordinator

    shown = []
    monkeypatch.setattr(coordinator._Bar, "set_postfix_str", lambda _, text, refresh: shown.append(text))
    path = study_file(
        '[train]\nepochs = 9\n[search]\nobjective = "forgetting"\nspace."train.lr" = [1e-6, 0.3]'
    )
    options = ["--workers", "1", "--no-report", "--set", "method.name=finetune"]
    assert main(["run", str(path), "--storage", str(tmp_path), *options]) == 0
    runs = cltune.load_runs("tiny", storage=tmp_path).set_index("train.lr")
    assert runs["val_faa"].idxmax() == 0.3 and list(runs["chosen"]) == [True, False]
    assert shown[-1].startswith("leading: default (train.lr = 1e-06, validation forgetting")
    assert load_results("tiny", tmp_path).winners == {"default": [0]}


def test_the_dashboard_names_the_reports_worst_order():
    results = study(Planted("a", order_sd=0))
    results.runs.loc[results.runs["order"] == "1", "faa"] -= 9
    results.runs.loc[results.runs["order"] == "2", ["val_faa", "faa"]] -= [9, 7]
    analysis, shown = analysing.StudyAnalysis(results), optuna.create_study()
    dashboard.annotate(shown, analysis, "a")
    (answer,) = Analysis(analysis).answers.query("question == 'Does it survive?'")["answer"]
    texts = (" ".join(text.split()) for text in (get_note(shown).replace("\\", ""), answer))
    note, printed = (re.search(r"Order \d .{,40}did worst", text)[0] for text in texts)
    assert note == printed and note.startswith("Order 2 ")


def test_uneven_tasks_get_true_headings(command, study_file):
    for name, tasks in (("a", [4, 3, 3]), ("b", [4, 2, 4])):
        command("run", study_file(), "--set", f"name={name}", "--set", f"data.tasks={tasks}", "--no-report")
    header = command("export", "a", "b", "--table", "main", "--format", "markdown").splitlines()[2]
    assert header == r"| method | digits, task\_sizes (4, 3, 3) | digits, task\_sizes (4, 2, 4) |"


@pytest.mark.slow
def test_a_weight_is_no_budget_whatever_its_name(outside):
    def printed(key):
        return (
            outside(f'search.space."trainer.{key}" = [1, 2, 3]').partition("stored.")[2].replace(key, "KEY")
        )

    alpha, weight = printed("alpha"), printed("buffer_weight")
    assert "upper edge" in alpha and len(alpha.split()) == len(weight.split()) and "conditions" not in weight


def test_a_study_can_declare_a_budget(outside, refusal):
    arms = "arms = { a = { trainer.n_iters = 4 }, b = {} }"
    assert "differs from a in trainer.n_iters" not in outside(arms)
    assert "differs from a in trainer.n_iters" in outside(f'budgets = ["trainer.n_iters"]\n{arms}')
    assert "each is a whole key" in refusal(top='budgets = ["n_iters"]')
