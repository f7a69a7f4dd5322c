"""A start with nothing to do skips its replay and its report, and any change ends that."""

import os
import shutil

import optuna
import pytest
from optuna_dashboard import get_note, save_note

from cltune.study import driving
from cltune.study.__main__ import main

ARMS = "arms = { a = { train.lr = 0.3 }, b = {} }\nverdict.draws = 3"


@pytest.fixture
def start(study_file, tmp_path, capsys, monkeypatch):
    """Runs the study, and returns whether it was gone over, and what it printed."""
    path, driven, run = study_file(top=ARMS), [], driving.Driver.run
    monkeypatch.setattr(driving.Driver, "run", lambda *given: driven.append(1) or run(*given))

    def start(*flags):
        driven.clear()
        assert main(["run", str(path), "--storage", str(tmp_path), "--workers", "1", *flags]) == 0
        return bool(driven), capsys.readouterr().out

    return start


def test_it_prints_what_a_replay_prints_and_keeps_or_writes_the_report(start, tmp_path):
    start("--no-report")
    quick, page = start(), next(tmp_path.rglob("index.html"))
    written = page.stat().st_mtime_ns
    assert start() == quick and page.stat().st_mtime_ns == written
    shutil.rmtree(tmp_path / "reports")
    assert not quick[0] and start() == (True, quick[1])
    start("--set", "labels.a=Ours", "--no-report")
    assert not start("--set", "labels.a=Ours")[0] and "Ours" in page.read_text(encoding="utf-8")


def test_a_larger_budget_and_a_deleted_optuna_study_are_noticed(start, tmp_path):
    storage = f"sqlite:///{tmp_path}/cltune.db"
    start("--no-report")
    optuna.delete_study(study_name="tiny/a", storage=storage)
    assert start("--no-report")[0] and "tiny/a" in optuna.get_all_study_names(storage)
    assert "2 runs trained" in start("--no-report", "--set", "verdict.draws=4")[1]


def test_a_removed_arm_does_not_look_current_and_comes_back_with_its_note(start, tmp_path):
    def arm(past=""):
        return optuna.load_study(study_name=f"tiny/b{past}", storage=storage)

    storage = f"sqlite:///{tmp_path}/cltune.db"
    start("--no-report")
    save_note(arm(), f"{get_note(arm())}\nmy own words")
    start("--no-report", "--unset", "arms.b", "--set", "arms.c={}")
    assert get_note(arm(" (revision 1)")).startswith("**The study has a later revision.")
    start("--no-report")
    names = {"a (revision 1)", "b (revision 1)", "a (revision 2)", "c (revision 2)", "a", "b"}
    assert set(optuna.get_all_study_names(storage)) == {f"tiny/{name}" for name in names}
    assert get_note(arm()).startswith("## The choice") and get_note(arm()).endswith("\nmy own words")


def test_a_report_that_is_not_of_the_present_study_is_written_again(start, tmp_path):
    start()
    page = next(tmp_path.rglob("index.html"))
    old = page.read_bytes()
    start("--set", "labels.a=Ours", "--no-report")
    os.utime(page, (4e9, 4e9))  # as when a storage is copied
    assert not start("--set", "labels.a=Ours")[0] and b"Ours" in page.read_bytes()
    page.write_bytes(old)  # as `report --revision` would
    assert not start("--set", "labels.a=Ours")[0] and b"Ours" in page.read_bytes()
