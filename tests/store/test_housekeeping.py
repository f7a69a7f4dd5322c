"""Renaming, removing, packing and merging studies, and reading where nothing may be written."""

import io
import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from processes import assert_same
from sqlalchemy import Engine, event

import cltune
from cltune.study.__main__ import main

STUDY = """
data = { name = "digits", tasks = 2, per_class = 8 }
model.hidden = [8]
method.name = "er"
"""
SEEDS = {"a": [0, 1], "b": [1, 2]}


def command(storage, *arguments):
    return main([*map(str, arguments), "--storage", str(storage)])


def trained(folder, storage, names=SEEDS):
    (file := folder / "study.toml").write_text(STUDY)
    settings = {name: {"name": name, "seeds": SEEDS[name]} for name in names}
    return {
        name: cltune.run_study(file, storage=storage, files=folder, workers=1, stack=1, overrides=overrides)
        for name, overrides in settings.items()
    }


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_renamed_study_keeps_its_runs_and_takes_no_others_name(storage, tmp_path):
    before = trained(tmp_path, storage)
    assert command(storage, "rename", "a", "b") == 2
    assert command(storage, "rename", "a", "it's; new") == 0
    assert_same(cltune.load_runs("it's; new", storage=storage), before["a"])
    with pytest.raises(cltune.CltuneError):
        cltune.load_runs("a", storage=storage)


@pytest.mark.slow
def test_remove_asks_and_leaves_the_runs_of_other_studies(storage, tmp_path, monkeypatch, capsys):
    before = trained(tmp_path, storage)
    assert command(storage, "remove", "a") == 2
    for answer, status in (("n", 2), ("y", 0)):
        assert_same(cltune.load_runs("a", storage=storage), before["a"])
        monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(answer))
        assert command(storage, "remove", "a") == status
    assert "Removed a and 1 runs. 1 more stay" in capsys.readouterr().out
    assert_same(cltune.load_runs("b", storage=storage), before["b"])
    assert command(storage, "show", before["a"]["run"][0]) == 2


@pytest.mark.slow
def test_merging_adds_each_run_once_and_packing_takes_one_study(storage, tmp_path, capsys):
    before = trained(tmp_path, storage, "a") | trained(tmp_path, tmp_path / "other", "b")
    for said in ("Added 1 runs, and 1 were here already", "Added 0 runs, and 2 were here already"):
        assert command(storage, "merge", tmp_path / "other") == 0
        assert said in capsys.readouterr().out
    for name, runs in before.items():
        assert_same(cltune.load_runs(name, storage=storage), runs)
    assert [command(storage, "pack", "b") for _ in range(2)] == [0, 2]
    assert_same(cltune.load_runs("b", storage="b.db"), before["b"])
    assert command("b.db", "show", before["a"]["run"][0]) == 2


@pytest.mark.parametrize("sample", ["format-1", "format-2"])
def test_an_earlier_format_can_be_packed(sample, tmp_path):
    shutil.copy(Path(__file__).parent / sample / "cltune.db", tmp_path)
    assert command(tmp_path, "pack", "format") == 0
    assert_same(cltune.load_runs("format", storage="format.db"), cltune.load_runs("format", storage=tmp_path))


def killed_at_write(number, storage, arguments):
    writes = count(1)

    @event.listens_for(Engine, "after_cursor_execute")
    def kill(connection, cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")) and next(writes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    os._exit(command(storage, *arguments))


def contents(folder):
    with closing(sqlite3.connect(folder / "cltune.db")) as db:
        tables = ("cltune_studies", "cltune_trials", "cltune_runs")
        return [db.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("words", ["rename a c", "remove a --yes", "merge other", "pack a"])
def test_a_kill_at_any_write_changes_nothing_and_the_command_can_be_repeated(words, tmp_path):
    trained(tmp_path, storage := tmp_path / "storage", "a")
    trained(tmp_path, tmp_path / "other", "b")
    before = contents(storage)
    for number in count(1):
        process = multiprocessing.get_context("fork").Process(
            target=killed_at_write, args=(number, storage, words.split())
        )
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            break
        assert contents(storage) == before
        assert not Path("a.db").exists()
    assert (process.exitcode, number > 2) == (0, True)
    assert not list(tmp_path.glob("*.partial*"))


def test_read_only_storage_is_read_and_refuses_a_change(tmp_path):
    before = trained(tmp_path, archive := tmp_path / "archive", "a")["a"]
    for path in (archive, *archive.rglob("*")):
        path.chmod(0o555)
    code = (
        "from cltune.study.__main__ import main\n"
        "for words in ('export a', 'status a', 'report a', 'pack a', 'remove a --yes'):\n"
        "    print('status', main([*words.split(), '--storage', 'archive']))"
    )
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    done = subprocess.run([*as_a_user, sys.executable, "-c", code], capture_output=True, text=True)
    statuses = [line for line in done.stdout.splitlines() if line.startswith("status ")]
    assert statuses == ["status 0"] * 4 + ["status 2"], done.stderr
    assert before["run"][0] in done.stdout
    assert "it is read-only" in done.stderr


def test_a_database_on_a_network_drive_gets_no_write_ahead_log(tmp_path, monkeypatch, caplog):
    mount = type("Mount", (), {"mountpoint": str(tmp_path), "fstype": "nfs4", "opts": "rw"})
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    trained(tmp_path, tmp_path, "a")
    with closing(sqlite3.connect(tmp_path / "cltune.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    assert "network file system (nfs4)" in caplog.text
