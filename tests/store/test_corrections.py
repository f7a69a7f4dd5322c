"""A database from before the corrections: what was wrong is trained again, and nothing is lost."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest

import cltune
from cltune.study.__main__ import main

SCORES = ["arm", "seed", "status", "val_faa", "faa", "run"]


@pytest.fixture(autouse=True)
def old_study(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "before-corrections", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_reading_it_warns_and_writes_nothing(caplog):
    cltune.support.notices.notice.cache_clear()
    assert len(cltune.load_runs("old", storage=".")) == 16
    assert "from an earlier cltune" in caplog.text
    with closing(sqlite3.connect("cltune.db")) as database:
        assert database.execute("SELECT version FROM cltune_version").fetchall() == [(1,)]


def test_only_the_wrong_runs_are_trained_again_and_the_old_numbers_still_open(capsys, caplog):
    old = cltune.load_runs("old", storage=".")
    assert main(["plan", "study.toml", "--storage", "."]) == 0
    planned = capsys.readouterr().out
    assert "16 runs needed, 8 already stored, 8 to train." in planned
    assert planned.count("2 run(s) stored by an earlier cltune are trained again, because") == 4

    run = ["run", "study.toml", "--storage", ".", "--workers", "1", "--no-report"]
    assert main(run) == 0
    assert "8 runs trained, 8 already stored" in capsys.readouterr().out
    assert caplog.text.count("are trained again") == 4
    new = cltune.load_runs("old", storage=".")
    assert set(new["arm"][new["val_aaa"] != old["val_aaa"]]) == {"average", "one-term", "writing", "subclass"}
    pd.testing.assert_frame_equal(new[SCORES], cltune.run_study("study.toml", workers=1)[SCORES])
    measured = old.dropna(axis=1, how="all")  # `run` has worked out their pooled scores too
    pd.testing.assert_frame_equal(
        cltune.load_runs("old", storage=".", revision=1)[measured.columns], measured
    )
    shown = optuna.load_study(study_name="old/one-term", storage="sqlite:///cltune.db")
    assert shown.best_value == pytest.approx(new["val_faa"][new["arm"] == "one-term"].mean())

    assert main(run) == 0
    assert "0 runs trained, 16 already stored" in capsys.readouterr().out
