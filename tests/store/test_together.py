"""Several processes on one database: coordinators, the dashboard, and a server that restarts."""

import json
import signal
import socket
import sqlite3
import urllib.request
from contextlib import closing, suppress

import pytest
from processes import Lab, assert_same, free_port
from sqlalchemy import MetaData

from cltune import CltuneError
from cltune.store.location import Location
from cltune.store.queries import Store

pytestmark = pytest.mark.slow


class Dashboard:
    """`cltune dashboard`, used through the requests that its page makes."""

    def __init__(self, lab):
        port = free_port()
        self._url = f"http://127.0.0.1:{port}/api/studies"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.command = lab.command("dashboard", "--port", port)
        self.command.until(self._answers, "the dashboard's first answer")
        with socket.create_connection(("127.0.0.1", port)):  # as a browser opens one ahead of need
            self.ids()

    def ids(self):
        return {study["study_name"]: study["study_id"] for study in self._ask("GET", "")["study_summaries"]}

    def trials(self, name):
        return self._ask("GET", f"/{self.ids()[name]}")["trials"]

    def rename(self, name, to):
        self._ask("POST", f"/{self.ids()[name]}/rename", {"study_name": to})

    def delete(self, name):
        self._ask("DELETE", f"/{self.ids()[name]}", {})

    def _answers(self):
        with suppress(OSError):
            return self.ids() is not None
        return False

    def _ask(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self._url + path, data, {"Content-Type": "application/json"}, method=method
        )
        with self._opener.open(request, timeout=120) as response:
            return json.loads(response.read() or "null")


def test_a_second_coordinator_is_told_who_has_the_study(lab, undisturbed):
    lab.hold("0.5-1-2")
    first = lab.start()
    lab.reach(first, "0.5-1-2")
    with pytest.raises(CltuneError, match=f"'tiny' is being run by process {first.pid} of"):
        lab.run({"train.lr": 0.05})
    assert f"tiny (revision 1): being run by process {first.pid} " in lab.command("status").succeed()
    first.send(signal.SIGKILL)
    first.finish()
    lab.release()
    lab.run()
    lab.assert_ends_as(undisturbed)


def test_studies_start_at_once_on_an_empty_database_while_the_dashboard_reads(lab, undisturbed):
    names = ["a", "b", "c"]
    lab.hold("0.5-0-1")
    commands = [lab.start("--set", f"name={name}") for name in names]
    lab.reach(commands[0], "0.5-0-1")
    dashboard = Dashboard(lab)
    lab.release()
    while any(command.status is None for command in commands):
        for name in dashboard.ids():
            dashboard.trials(name)
    for name, command in zip(names, commands, strict=True):
        command.succeed()
        lab.assert_ends_as(undisturbed, name)
    assert len(dashboard.ids()) == 6


def test_a_backup_made_mid_study_goes_on_while_a_reader_has_it_open(sqlite_lab, undisturbed):
    lab, backup = sqlite_lab, sqlite_lab.folder / "backup.db"
    lab.hold("2-0-1")
    first = lab.start()
    lab.reach(first, "2-0-1")
    with closing(sqlite3.connect(lab.folder / "storage" / "cltune.db")) as live:
        live.execute("VACUUM INTO ?", [str(backup)])
    first.send(signal.SIGKILL)
    first.finish()
    lab.storage = str(backup)
    second = lab.start()
    lab.reach(second, "2-0-1", times=2)
    with closing(sqlite3.connect(backup)) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM cltune_runs").fetchall() == [(4,)]
        lab.release()
        second.succeed()
    assert_same(lab.export(), undisturbed)


def test_renaming_and_deleting_in_the_dashboard_loses_nothing(lab, undisturbed):
    lab.hold("2-0-1")
    running = lab.start()
    lab.reach(running, "2-0-1")
    dashboard = Dashboard(lab)
    # In SQLite the renamed study takes over the id of the deleted one, and here its name as well.
    dashboard.delete("tiny/ema")
    dashboard.rename("tiny/plain", "tiny/ema")
    lab.release()
    running.succeed()
    lab.assert_ends_as(undisturbed)
    aside = lab.trials()["tiny/ema set aside"]
    assert [trial.state.name for trial in aside] == ["COMPLETE", "WAITING"]

    dashboard.rename("tiny/plain", "mine")
    dashboard.delete("tiny/ema")
    before = lab.begun()
    lab.run()
    assert lab.begun() == before
    lab.assert_ends_as(undisturbed)
    assert len(lab.trials()["mine"]) == 2


def test_a_study_outlasts_a_restart_and_a_crash_of_postgresql(postgres, tmp_path, undisturbed):
    with Lab(tmp_path, postgres.empty_database()) as lab:
        for place in ("0.5-1-3", "2-0-3", "2-1-3"):
            lab.hold(place)
        running = lab.start()
        lab.reach(running, "0.5-1-3")
        postgres.stop("immediate")
        try:
            lab.release("0.5-1-3")
            running.until_it_says("Lost the database")
        finally:
            postgres.start()
        lab.reach(running, "2-0-3")
        postgres.stop()
        postgres.start()
        lab.release("2-0-3")
        lab.reach(running, "2-1-3")
        with pytest.raises(CltuneError, match=f"being run by process {running.pid}"):
            lab.run()
        lab.release()
        assert "8 runs trained" in running.succeed()
        assert len(lab.begun()) == len(set(lab.begun()))
        lab.assert_ends_as(undisturbed)
        assert "s3cret" not in running.output


def test_a_coordinator_that_lost_its_lock_to_another_stops(postgres, tmp_path):
    with Lab(tmp_path, postgres.empty_database()) as lab:
        lab.hold("0.5-0-1")
        first = lab.start()
        lab.reach(first, "0.5-0-1")
        postgres.stop()
        postgres.start()
        with closing(Store(Location.of(lab.storage), create=False)) as store, store.coordinating("tiny"):
            lab.release()
            assert first.finish() == 2
        assert "is being run by process" in first.output


def test_a_password_is_shown_and_stored_nowhere(postgres, tmp_path):
    url = postgres.empty_database()
    with Lab(tmp_path, url) as lab:
        lab.do("2-0-2", "raise ValueError")
        run = lab.start(report=True)
        assert run.finish() == 1
        assert f"postgresql+psycopg://lab@127.0.0.1:{postgres.port}/" in run.output
        lab.storage = (
            f"{url.replace(f':{postgres.encoded_password}', '')}?password={postgres.encoded_password}"
        )
        for arguments in (["status", "tiny"], ["export", "tiny", "--format", "json"], ["plan", lab.file]):
            lab.command(*arguments).succeed()
        assert lab.command("export", "absent").finish() == 2
        for lab.storage in (url.replace("Zq7", "Zq8"), f"{url}x"):
            with pytest.raises(CltuneError) as refusal:
                lab.export()
            assert "s3cret" not in str(refusal.value)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {".html", ".log", ".pt"} <= {path.suffix for path in files}
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []
    with closing(Store(Location.of(url), create=False)) as store, store.engine.connect() as connection:
        tables = MetaData()
        tables.reflect(connection)
        rows = repr([connection.execute(table.select()).all() for table in tables.tables.values()])
    assert "Traceback" in rows
    assert "s3cret" not in rows
