import os
import subprocess
import sys
from contextlib import closing

import optuna
import pytest
import sqlalchemy
from processes import Lab, free_port

from cltune import CltuneError, load_runs
from cltune.store.location import Location
from cltune.store.queries import Store


def refusal(storage):
    with pytest.raises(CltuneError) as error, closing(Store(Location.of(storage), create=True)):
        pass
    return str(error.value)


def test_odd_characters_in_the_path_work(tmp_path):
    # Before 2.1, SQLAlchemy cannot write a question mark into a URL, and cltune refuses such a path.
    odd = "?" * (not sqlalchemy.__version__.startswith("2.0."))
    folder = tmp_path / f"my runs{odd} #1 100% %41 λ"
    with Lab(tmp_path, str(folder)) as lab:
        before = set(tmp_path.iterdir())
        assert len(lab.run({"seeds": [0]})) == 4
    assert set(tmp_path.iterdir()) - before <= {folder, tmp_path / "storage"}
    printed = str(Location.of(folder))
    assert len(load_runs("tiny", storage=printed)) == 4
    assert sorted(optuna.get_all_study_names(printed)) == ["tiny/ema", "tiny/plain"]


def test_a_file_that_is_no_database_is_refused_and_untouched(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("These are not results.\n" * 20)
    assert "is not a database" in refusal(notes)
    assert "notes.txt" in refusal(notes / "below")
    assert list(tmp_path.iterdir()) == [notes]
    assert notes.read_text() == "These are not results.\n" * 20


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's capabilities")
def test_an_unwritable_folder_is_refused_without_a_traceback(tmp_path):
    folder = tmp_path / "locked"
    folder.mkdir(0o555)
    with Lab(tmp_path) as lab:
        unprivileged = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
        command = [*unprivileged, sys.executable, "-m", "cltune.study", "run", lab.file, "--storage", folder]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert done.stderr.startswith("error: ")
    assert "locked" in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("storage", "cause"),
    [
        ("postgresql://me:s3cret@127.0.0.1:PORT/x", "refused"),
        ("postgres://me@127.0.0.1:PORT/x?password=s3cret", "refused"),
        ("postgresql://me:a@s3cret@127.0.0.1:PORT/x", "%40"),
        ("postgresql://me:a@s3cret?b@127.0.0.1:PORT/x", "%40"),
        ("postgresql://127.0.0.1:PORT/x?password=a@s3cret", "%40"),
        ("postgresql://me:s3cret/x", "is not a URL"),
        ("postgresql:/me:s3cret@127.0.0.1:PORT/x", "is not a URL"),
        ("host=127.0.0.1 password=s3cret", "is not a URL"),
        ("mysql://me:s3cret@127.0.0.1:PORT/x", "must be a folder"),
        ("sqlite://", "needs a file"),
        ("sqlite:///what?/cltune.db", "only a path"),
        ("sqlite://storage/cltune.db", "only a path"),
        ("~no-such-user/runs", "not a usable path"),
    ],
)
def test_bad_storage_is_refused_without_the_password(storage, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = refusal(storage.replace("PORT", str(free_port())))
    assert cause in message
    assert "s3cret" not in message
    assert list(tmp_path.iterdir()) == []


def test_reading_creates_nothing(tmp_path):
    with pytest.raises(CltuneError, match="there is no such database"):
        load_runs("tiny", storage=tmp_path / "typo")
    assert list(tmp_path.iterdir()) == []
