"""`cltune import` of an Optuna storage, which it must only read."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import optuna
import pytest
import sqlalchemy
from optuna.storages import JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend

import cltune
from cltune.cli.main import main

LOSSES = {"ours": 0.003, "base": 0.005}


def fill(storage, names=LOSSES):
    for name in names:
        study = optuna.create_study(storage=storage, study_name=name, direction="minimize")
        for seed in range(4):
            for lr in (0.01, 0.1):
                study.add_trial(
                    optuna.trial.create_trial(
                        params={"lr": lr},
                        distributions={"lr": optuna.distributions.FloatDistribution(1e-3, 1, log=True)},
                        user_attrs={"seed": seed},
                        value=LOSSES[name] * (1 + lr + seed / 100),
                    )
                )
    if isinstance(storage, RDBStorage):
        storage.remove_session()
        storage.engine.dispose()


def sql(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def theirs(tmp_path):
    odd = "" if sqlalchemy.__version__.startswith("2.0.") else " ?"  # which 2.0 cannot put in a URL
    (folder := tmp_path / f"their 100%{odd}").mkdir()
    return folder


@pytest.fixture
def bring(tmp_path, capsys):
    def run(*words):
        status = main(["import", *map(str, words), "--storage", str(tmp_path / "storage")])
        printed = capsys.readouterr()
        return status, " ".join((printed.out + printed.err).split())

    return run


def made(kind, folder, names=LOSSES):
    draft = folder.parent / "draft.db"
    journal = kind == "journal"
    fill(
        JournalStorage(JournalFileBackend(str(draft))) if journal else RDBStorage(f"sqlite:///{draft}"), names
    )
    if kind == "wal":
        sql(draft, "PRAGMA journal_mode = WAL")
    return draft.rename(folder / "search.db")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "wal", "journal"])
def test_a_file_is_read_and_left_as_it_was(kind, theirs, bring, tmp_path, capsys):
    file = made(kind, theirs)
    before = contents(theirs)
    status, said = bring(file, "--study", "ours", "--study", "base")
    assert status == 0 and "ours wins on objective (0.003075), 0.00206 ahead of base" in said
    assert contents(theirs) == before

    stored = cltune.load_study("search", storage=tmp_path / "storage")
    assert stored.verdicts["difference"].tolist() == pytest.approx([-0.002 * 1.03])
    assert main(["status", "--storage", str(tmp_path / "storage")]) == 0
    assert "point" not in capsys.readouterr().out.replace("checkpoints", "")
    assert main(["export", "search", "--format", "json", "--storage", str(tmp_path / "storage")]) == 0
    assert json.loads(capsys.readouterr().out)[0]["minimize:objective"] == 0.003 * 1.01


@pytest.mark.slow
def test_read_only_files_are_read(tmp_path):
    files = []
    for kind in ("sqlite", "wal", "journal"):
        (folder := tmp_path / kind).mkdir()
        files.append(made(kind, folder, ["ours"]))
        files[-1].chmod(0o444)
        folder.chmod(0o555)
    script = """import os, sys
from cltune.importing.optuna_storage import Location, studies_in
for file in sys.argv[1:]:
    assert not os.access(file, os.W_OK, effective_ids=True)
    with studies_in(Location.of(file), []) as (study,):
        assert len(study.trials) == 8
"""
    # Permissions bind root only once it has given up the right to override them.
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run([*bound, sys.executable, "-c", script, *files], check=True)


def test_what_is_wrong_with_a_file_is_said_and_nothing_is_made(theirs, bring, tmp_path):
    file = made("sqlite", theirs)
    sql(theirs / "foreign.db", "CREATE TABLE mine (x)")
    (theirs / "cut.db").write_bytes(file.read_bytes()[:5000])
    (theirs / "cut.log").write_text('{"op_code":0,"wor\n{"op_code":0}\n')
    (theirs / "runs.csv").write_text("faa\n50\n")
    (theirs / "old.db").write_bytes(file.read_bytes())
    sql(theirs / "old.db", "UPDATE alembic_version SET version_num = 'v2.6.0.a'")
    before = contents(theirs)
    for words, cause in (
        ([file], "name a study with --study NAME, or several to compare them. It holds 'ours', 'base'."),
        ([file, "--study", "our"], "there is no 'our'. It holds 'ours', 'base'."),
        ([file, "--study", "ours", "--unit", "fraction"], "--unit: is for tables"),
        ([theirs / "foreign.db"], "cannot be read as an Optuna storage: (sqlite3.OperationalError) no such"),
        ([theirs / "cut.db"], "malformed"),
        ([theirs / "cut.log"], "is a damaged journal"),
        ([theirs / "old.db"], "optuna storage upgrade"),
        ([theirs / "runs.csv", "--study", "ours"], "is no Optuna storage"),
        ([theirs / "missing.db", "--study", "ours"], "there is no such file"),
        ([f"sqlite:///{tmp_path}/missing.db"], "there is no such file"),
    ):
        status, said = bring(*words)
        assert status == 2 and cause in said
    assert main(["import", str(file), "--study", "ours", "--storage", str(file)]) == 2
    assert contents(theirs) == before and list(tmp_path.iterdir()) == [theirs]


@pytest.mark.slow
def test_postgresql_is_only_read_and_its_password_goes_nowhere(postgres, bring, tmp_path):
    import psycopg

    def tables():
        with psycopg.connect(url) as connection:
            names = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            return {name: connection.execute(f"TABLE {name}").fetchall() for (name,) in names.fetchall()}

    url = postgres.empty_database()
    status, empty = bring(url)
    assert status == 2 and "cannot be read as an Optuna storage" in empty and not tables()

    fill(RDBStorage(url.replace("://", "+psycopg://")))
    before = tables()
    status, good = bring(url, "--study", "ours", "--study", "base")
    assert status == 0 and "ours wins on objective" in good and tables() == before
    unnamed, refused = bring(url)[1], bring(url.replace("Zq7", "Zq7x"))[1]
    assert "'ours', 'base'" in unnamed and "password authentication failed" in refused
    assert "s3cret" not in empty + good + unnamed + refused + bring(url.replace("postgresql", "other"))[1]
    assert not any(b"s3cret" in file.read_bytes() for file in (tmp_path / "storage").rglob("*.db*"))

    # Optuna itself would fill in the missing version.
    with psycopg.connect(url) as connection:
        connection.execute("DELETE FROM version_info")
    assert "read-only" in bring(url, "--study", "ours")[1] and not tables()["version_info"]
