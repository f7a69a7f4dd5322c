"""A database from before the corrections: what was wrong is trained again, and nothing is lost."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest

import cltune
from cltune.store.corrections import moved_key
from cltune.store.location import Location
from cltune.store.locks import LockFile
from cltune.store.queries import Store
from cltune.study.__main__ import main

SCORES = ["arm", "seed", "status", "val_faa", "faa", "run"]
RUN = ["run", "study.toml", "--workers", "1", "--no-report", "--storage"]
# The others have plug-ins, or an average and no better accuracy than chance.
REUSED = 6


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


def assert_old_numbers(storage, old):
    measured = old.dropna(axis=1, how="all").drop(columns="run")  # `run` works out pooled scores too
    kept = cltune.load_runs("old", storage=storage, revision=1)
    pd.testing.assert_frame_equal(kept[measured.columns], measured)
    assert (kept["run"] == old["run"]).sum() == REUSED


def test_suspect_runs_are_trained_again_and_the_old_numbers_still_open(capsys, caplog):
    old = cltune.load_runs("old", storage=".")
    for _ in ("before the migration", "after it"):
        assert main(["plan", "study.toml", "--storage", "."]) == 0
        planned = " ".join(capsys.readouterr().out.split())
        assert f"16 runs needed, {REUSED} already stored, {16 - REUSED} to train." in planned
        assert "an earlier cltune" in planned
        Store(Location.of("."), create=True).close()
    assert caplog.text.count("are not reused") == 2

    assert main([*RUN, "."]) == 0
    assert f"{16 - REUSED} runs trained, {REUSED} already stored" in capsys.readouterr().out
    new = cltune.load_runs("old", storage=".")
    assert set(new["arm"][new["val_aaa"] != old["val_aaa"]]) == {"average", "one-term", "writing", "subclass"}
    pd.testing.assert_frame_equal(new[SCORES], cltune.run_study("study.toml", workers=1)[SCORES])
    assert new["pooled"].notna().all()
    assert_old_numbers(".", old)
    shown = optuna.load_study(study_name="old/one-term", storage="sqlite:///cltune.db")
    assert shown.best_value == pytest.approx(new["val_faa"][new["arm"] == "one-term"].mean())

    assert main([*RUN, "."]) == 0
    assert "0 runs trained, 16 already stored" in capsys.readouterr().out


def test_a_merge_from_it_brings_no_suspect_run_into_use_and_leaves_it_unchanged(storage, capsys):
    old, content = cltune.load_runs("old", storage="."), Path("cltune.db").read_bytes()
    for added in (16, 0):
        assert main(["merge", ".", "--storage", storage]) == 0
        assert f"Added {added} runs" in capsys.readouterr().out
    assert Path("cltune.db").read_bytes() == content
    assert main([*RUN, storage]) == 0
    assert f"{16 - REUSED} runs trained, {REUSED} already stored" in capsys.readouterr().out
    assert_old_numbers(storage, old)


def test_a_merge_into_it_keeps_both_the_old_and_the_corrected_numbers():
    old = cltune.load_runs("old", storage=".")
    new = cltune.run_study("study.toml", storage="new", overrides={"name": "new"}, workers=1)
    assert main(["merge", "new", "--storage", "."]) == 0
    assert_old_numbers(".", old)
    pd.testing.assert_frame_equal(cltune.load_runs("new", storage=".")[SCORES], new[SCORES])


def test_runs_that_an_earlier_release_moved_are_shown_before_and_after_the_migration():
    old = cltune.load_runs("old", storage=".").drop(columns="run")
    with closing(sqlite3.connect("cltune.db")) as database, database:
        keys = [key for (key,) in database.execute("SELECT key FROM cltune_runs")]
        moves = [(moved_key(key, 1 + index % 2), key) for index, key in enumerate(keys)]
        database.executemany("UPDATE cltune_runs SET key = ? WHERE key = ?", moves)
    assert main(["pack", "old", "--storage", "."]) == 0
    pd.testing.assert_frame_equal(cltune.load_runs("old", storage=".")[old.columns], old)
    Store(Location.of("."), create=True).close()
    for storage in (".", "old.db"):
        pd.testing.assert_frame_equal(cltune.load_runs("old", storage=storage)[old.columns], old)


def test_a_kept_model_moves_with_its_run():
    location, key = Location.of("."), cltune.load_runs("old", storage=".")["run"].iloc[-1]
    location.model_file(key).parent.mkdir()
    location.model_file(key).write_text("old")
    Store(location, create=True).close()
    moved = cltune.load_runs("old", storage=".")["run"].iloc[-1]
    assert not location.model_file(key).exists() and location.model_file(moved).read_text() == "old"


def test_it_is_not_migrated_while_an_earlier_cltune_runs_a_study():
    lock = LockFile(Location.of(".").sqlite_file, "study old")
    assert lock.acquire(0)
    with pytest.raises(cltune.CltuneError, match="is running the study 'old' with an earlier cltune"):
        Store(Location.of("."), create=True)
    lock.release()
    with closing(Store(Location.of("."), create=False)) as store:
        assert len(store.faults) == 16 - REUSED
