"""A real `dask scheduler` and `dask worker` processes, on loopback."""

import os
import signal
import subprocess
import sys
from collections import Counter

import pytest
from processes import assert_same, free_port

import cltune

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

DATA = """
import os
from pathlib import Path

import numpy as np
from neighbour import CLASSES

from cltune.data.benchmark import Benchmark


def digits():
    folder = Path(os.environ["CLTUNE_TEST_CONTROL"])
    with (folder / "loads").open("a") as log:
        log.write(f"{os.getpid()}\\n")
    with np.load(folder / "digits.npz") as data:
        return Benchmark(*(data[name] for name in ("x_train", "y_train", "x_test", "y_test")), CLASSES)
"""


class Cluster:
    def __init__(self, folder):
        self._folder, self._processes, port = folder, [], free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", "--port", port)
        self.client = distributed.Client(self.address, timeout=180, set_as_default=False)

    def add_worker(self, threads):
        return self._start("worker", self.address, "--no-nanny", "--nthreads", threads, "--memory-limit", 0)

    def close(self):
        self.client.close()
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self, *arguments):
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        with (self._folder / f"{len(self._processes)}.log").open("w") as log:
            command = [sys.executable, "-m", "dask", *map(str, arguments), *quiet]
            process = subprocess.Popen(command, cwd=self._folder, env=environment, stdout=log, stderr=log)
        self._processes.append(process)
        return process


@pytest.fixture
def cluster(lab):
    (lab.folder / "cluster").mkdir()
    cluster = Cluster(lab.folder / "cluster")
    yield cluster
    cluster.close()


def test_a_cluster_gives_the_same_numbers_through_every_fault(lab, cluster, undisturbed, monkeypatch):
    """One test, because each worker takes seconds to start."""
    (lab.folder / "data.py").write_text(DATA)
    (lab.folder / "neighbour.py").write_text('CLASSES = tuple("0123456789")')
    lab.file.write_text(lab.file.read_text().replace('"npz", root = "digits.npz"', '"data.py:digits"'))
    plugins = {path: path.read_text() for path in lab.folder.glob("*.py")}

    # The workers cannot see the plug-ins: they are gone before the first one joins.
    lab.hold("0.5-1-2")
    first = lab.start("--scheduler", cluster.address)
    first.until_it_says("Waiting for a Dask worker")
    for path in plugins:
        path.unlink()
    leaving = cluster.add_worker(threads=1)
    assert lab.reach(first, "0.5-1-2") == leaving.pid
    leaving.kill()
    staying = cluster.add_worker(threads=2)
    assert lab.reach(first, "0.5-1-2", times=2) == staying.pid
    lab.release()
    first.succeed()
    assert [place for place, count in Counter(lab.begun()).items() if count > 1] == ["0.5-1-2"]
    runs = lab.export()
    assert_same(runs.drop(columns="benchmark"), undisturbed.drop(columns="benchmark"))
    lab.assert_ends_as(runs)
    loads = Counter((lab.folder / "loads").read_text().split())
    assert loads == {str(process.pid): 1 for process in (first, leaving, staying)}
    loaded = "{'sqlalchemy', 'optuna', 'psycopg', 'cltune.store'} & set(__import__('sys').modules)"
    assert list(cluster.client.run(eval, loaded, {}).values()) == [set()]

    # The coordinator is stopped, and goes on with the same cluster.
    for path, text in plugins.items():
        path.write_text(text)
    lab.hold("0.5-2-2")
    more = ["--scheduler", cluster.address, "--set", "seeds=[0, 1, 2]"]
    stopped = lab.start(*more)
    lab.reach(stopped, "0.5-2-2")
    stopped.send(signal.SIGINT)
    assert stopped.finish() == 130
    assert "Traceback" not in stopped.output
    lab.release()
    assert "4 runs trained, 8 already stored" in lab.start(*more).succeed()

    monkeypatch.setattr(cltune, "__version__", "0.0.1")
    with pytest.raises(cltune.CltuneError, match=r"a worker has cltune .*, and the coordinator 0\.0\.1"):
        cltune.run_study(lab.file, storage=lab.storage, overrides={"seeds": [4]}, scheduler=cluster.address)

    # The scheduler dies.
    lab.hold("0.5-3-2")
    abandoned = lab.start("--scheduler", cluster.address, "--set", "seeds=[3]")
    lab.reach(abandoned, "0.5-3-2")
    cluster.client.close()
    cluster.scheduler.kill()
    assert abandoned.finish() == 2
    assert "the cluster cannot go on" in abandoned.output
    assert "Traceback" not in abandoned.output
