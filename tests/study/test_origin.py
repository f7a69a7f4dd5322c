"""Where a number came from: `show`, `rerun`, and what is said after an edit."""

import io
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
import torch

import cltune

RUN = ("--workers", 1, "--no-report")
PLUGIN = """from dataclasses import dataclass
from pathlib import Path

from cltune.methods.replaying.replay import ER

Path("imported").touch()


@dataclass(frozen=True)
class Mine(ER):
    def learn(self, run, task):
        yield from super().learn(run, task)
"""
OWN = '[arms]\nmine = { method.name = "mine.py:Mine" }\ner = {}\n[search.space]\n"lambda.replay" = [1, 2]'


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path / "mine.py"


@pytest.fixture
def file(command, study_file, plugin):
    """A study with a plug-in, which has been run."""
    file = study_file(OWN, top="seeds = [0, 1]  # a comment of mine")
    command("run", file, *RUN)
    return file


def test_show_prints_the_file_the_code_the_versions_and_the_data(command, file):
    run = cltune.load_runs("tiny").iloc[0]
    shown = command("show", run["run"][:8])
    for part in ("# a comment of mine", "class Mine(ER):", torch.__version__, "fingerprint", run["run"]):
        assert part in shown
    assert "there is no run" in command("show", "nothing", status=2)


def test_a_cell_is_reproduced_from_the_packed_file_alone_and_only_when_asked(command, file, plugin, tmp_path):
    cell = pd.read_csv(io.StringIO(command("export", "tiny", "--table", "main"))).set_index("arm").loc["mine"]
    command("pack", "tiny", "--out", tmp_path / "sent.db")
    shutil.rmtree("storage")
    for path in (file, plugin, imported := tmp_path / "here" / "imported"):
        path.unlink()
    sent, keys = ("--storage", tmp_path / "sent.db"), cell["run_keys"].split()
    for arguments in (("status", "tiny"), ("export", "tiny"), ("report", "tiny"), ("show", keys[0])):
        command(*arguments, *sent)
    command("merge", tmp_path / "sent.db")
    assert "add --yes" in command("rerun", *keys, *sent, status=2)
    assert not imported.exists()
    figure = f"{cell['mean']:.2f} ± {cell['sd']:.2f}"
    said = command("rerun", *keys, *sent, "--yes")
    assert f"2 of 2 runs match. Their test FAA was {figure}, and is now {figure}." in said


def test_rerun_notices_a_number_that_it_does_not_get(command, study_file):
    command("run", study_file(), *RUN)
    (key,) = cltune.load_runs("tiny")["run"]
    assert "matches exactly" in command("rerun", key)
    with closing(sqlite3.connect("storage/cltune.db")) as db, db:
        db.execute("UPDATE cltune_runs SET test = json_replace(test, '$[0][0]', 1.25)")
    command("rerun", key, status=1)


def test_comments_and_formatting_retrain_nothing(command, file, plugin):
    plugin.write_text('"""Mine."""\n# so that\n' + PLUGIN.replace("run, task", "run,task"))
    assert "8 runs needed, 8 already stored" in command("plan", file)


def test_an_edit_is_named_by_plan_and_by_export(command, file, plugin, caplog):
    plugin.write_text(PLUGIN.replace("        yield", "        assert task\n        yield"))
    planned = " ".join(command("plan", file).split())
    assert "4 stored run(s) of revision 1 no longer count, because mine.py (Mine.learn) was edited" in planned
    cltune.load_runs("tiny")
    assert "edited since: mine.py (Mine.learn)" in caplog.text


def test_a_study_that_shrinks_says_so_and_keeps_the_larger_revision(command, study_file, caplog):
    file = study_file()
    command("run", file, *RUN, "--set", "seeds=[0,1,2]")
    command("run", file, *RUN)
    caplog.clear()
    assert len(cltune.load_runs("tiny")) == 1
    assert "revision 2 has 1 runs, and revision 1 had 3 with --set 'seeds=[0,1,2]'" in caplog.text
    assert len(cltune.load_runs("tiny", revision=1)) == 3
    assert "seeds=[0,1,2]" in command("status", "tiny")


def test_one_arm_can_be_trained_alone(command, study_file):
    file = study_file("[arms]\na = {}\nb = { train.lr = 0.2 }")
    command("run", file, *RUN, "--arm", "b")
    assert list(cltune.load_runs("tiny")["arm"]) == ["b"]
    assert "2 runs needed, 1 already stored" in command("plan", file)
    assert "--arm" in command("run", file, "--arm", "c", status=2)


def test_a_key_can_be_unset(command, study_file):
    file = study_file(base='data = { name = "cifar10", root = "elsewhere" }\nmethod.name = "er"')
    assert "--unset data.root" in command("plan", file, "--set", "data.name=digits", status=2)
    assert "1 run" in command("plan", file, "--set", "data.name=digits", "--unset", "data.root")
