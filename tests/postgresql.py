import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from processes import free_port


class PostgreSQL:
    """A real server on loopback, which asks for a password."""

    password = "s3cret/Zq7"
    encoded_password = "s3cret%2FZq7"

    def __init__(self, programs, folder):
        self._programs, self._folder, self.port = programs, folder, free_port()
        self._user = {}
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # it refuses to run as root
            self._user = {"user": "nobody", "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        self._call("initdb", "-U", "lab", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "-N")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self._call("pg_ctl", "start", "-w", "-t", "180", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        self._call("pg_ctl", "stop", "-w", "-t", "180", "-m", mode)

    def empty_database(self):
        """Its URL. Each test empties the same one, because a new one takes hundreds of files."""
        import psycopg

        url = f"postgresql://lab:{self.encoded_password}@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return url

    def _call(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", self._folder / "data"]
        environment = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self._folder, env=environment, capture_output=True, **self._user)
        assert done.returncode == 0, done.stderr.decode()


def running_server():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    if not (initdb := next(filter(None, found), None)):
        give_up = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        give_up("needs PostgreSQL's initdb, on the PATH or in /usr/lib/postgresql")
    # Not under pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="cltune-postgres-") as folder:
        server = PostgreSQL(Path(initdb).resolve().parent, Path(folder))
        server.start()
        yield server
        server.stop("immediate")
