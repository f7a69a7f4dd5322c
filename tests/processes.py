"""Real cltune processes, a tiny study whose method can be watched and steered, and the checks on its end."""

import fcntl
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import numpy as np
import optuna
import pandas as pd
import psutil
from optuna.trial import TrialState

import cltune
from cltune.store.location import Location
from cltune.store.optuna_studies import optuna_storage
from cltune.store.queries import Store

PATIENCE_SECONDS = 180
TIMINGS = ["seconds", "cost_seconds"]

# Imports take seconds, so commands are forked from a process that has done them and nothing else.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("cltune.study.__main__", "cltune.study.api", "cltune.study.coordinator"),
        *("cltune.study.driving", "cltune.report.dashboard"),
        *("torch.fx.experimental.symbolic_shapes", "alembic.command", "optuna.storages._rdb.models"),
        *("psycopg", "psutil", "pytest"),
    ]
)

STUDY = """
name = "tiny"
seeds = [0, 1]
data = { name = "npz", root = "digits.npz", tasks = 4 }
model = { name = "mlp", hidden = [16] }
train = { lr = 0.2, batch_size = 32 }
method = { name = "steered.py:Steered", buffer = 40 }
search.space."lambda.replay" = [0.5, 2]

[arms.plain]

[arms.ema]
train.ema = 0.7
"""

# It is steered through files and not through options, so every test gets the same run keys.
STEERED = """
import os
import time
from dataclasses import dataclass
from pathlib import Path

from cltune.methods.replaying.replay import ER


@dataclass(frozen=True)
class Steered(ER):
    def learn(self, run, task):
        folder = Path(os.environ["CLTUNE_TEST_CONTROL"])
        place = f"{dict(run.spec.lambdas)['replay']:g}-{run.spec.seed}-{task.index}"
        with (folder / "begun").open("a") as log:
            log.write(f"{place} {os.getpid()}\\n")
        while (folder / f"hold {place}").exists():
            time.sleep(0.01)
        if (script := folder / f"do {place}").exists():
            exec(script.read_text())
        yield from super().learn(run, task)
"""


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_digits(path):
    """As a file, which spares each worker the import of scikit-learn."""
    from cltune.data.sources.standard import digits

    data = digits()
    np.savez(path, x_train=data.x_train, y_train=data.y_train, x_test=data.x_test, y_test=data.y_test)


class Command:
    """`cltune ARGUMENTS` in its own session, with all output in `log`. `cold` starts a new interpreter."""

    def __init__(self, arguments, log, cold=False):
        self._log, arguments = log, list(map(str, arguments))
        log.touch()
        if cold:
            with _locked(log) as file:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "cltune.study", *arguments],
                    stdout=file,
                    stderr=file,
                    cwd=log.parent,
                    start_new_session=True,
                    preexec_fn=_heed_interrupts,
                )
        else:
            self._process = _FORKS.Process(target=_main, args=(arguments, log, dict(os.environ)))
            self._process.start()
        self.pid = self._process.pid

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    @property
    def status(self):
        """None while it runs."""
        return self._process.poll() if isinstance(self._process, subprocess.Popen) else self._process.exitcode

    def workers(self):
        with suppress(psutil.NoSuchProcess):
            return [child for child in psutil.Process(self.pid).children() if _is_worker(child)]
        return []

    def send(self, number):
        if self.status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def until(self, condition, what):
        def met():
            ended = self.status is not None
            result = condition()
            assert result or not ended, f"it ended before {what}:\n{self.output}"
            return result

        return wait_for(met, what)

    def until_it_says(self, text):
        self.until(lambda: text in self.output, repr(text))

    def finish(self):
        """Its exit status, once neither it nor any process that it started is left."""
        wait_for(lambda: self.status is not None, "the command's end")
        wait_for(self._all_gone, "the end of its workers")
        return self.status

    def succeed(self):
        assert self.finish() == 0, self.output
        return self.output

    def _all_gone(self):
        """Every descendant inherits the log as its standard error, and with it the lock."""
        with self._log.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True


class Lab:
    """A folder with the tiny study. A place is "λ-seed-task", with tasks from 0."""

    def __init__(self, folder, storage=None, study=STUDY):
        self.folder, self.storage = folder, storage or str(folder / "storage")
        self.file = folder / "study.toml"
        self.file.write_text(study)
        (folder / "steered.py").write_text(STEERED)
        (folder / "begun").touch()
        write_digits(folder / "digits.npz")
        self._commands = []

    def __enter__(self):
        os.environ["CLTUNE_TEST_CONTROL"] = str(self.folder)
        return self

    def __exit__(self, *_):
        for command in self._commands:
            command.send(signal.SIGKILL)
            command.finish()
        os.environ.pop("CLTUNE_TEST_CONTROL", None)

    def command(self, *arguments, cold=False):
        log = self.folder / f"{len(self._commands)}.log"
        self._commands.append(Command([*arguments, "--storage", self.storage], log, cold))
        return self._commands[-1]

    def start(self, *options, cold=False, report=False):
        """Later options win, so `options` may replace these."""
        where = [] if "--scheduler" in options else ["--workers", 1]
        usual = [*where, "--device", "cpu", "--stack", 1, "--checkpoint-seconds", 0]
        return self.command("run", self.file, *usual, *["--no-report"] * (not report), *options, cold=cold)

    def run(self, overrides=None, stack=1):
        """In this process."""
        files = self.folder / "storage"
        options = {"overrides": overrides, "device": "cpu", "workers": 1, "stack": stack, "files": files}
        return cltune.run_study(self.file, storage=self.storage, **options)

    def hold(self, place):
        (self.folder / f"hold {place}").touch()

    def do(self, place, script):
        (self.folder / f"do {place}").write_text(script)

    def release(self, place="*"):
        for path in (*self.folder.glob(f"hold {place}"), *self.folder.glob(f"do {place}")):
            path.unlink()

    def begun(self):
        """The place of each task that any process has begun, in order."""
        return (self.folder / "begun").read_text().split()[::2]

    def reach(self, command, place, times=1):
        """Waits until the task has been begun so often, and returns the id of the process that has it."""
        command.until(lambda: self.begun().count(place) >= times, f"the task {place}")
        words = (self.folder / "begun").read_text().split()
        return int(dict(zip(words[::2], words[1::2], strict=True))[place])

    def checkpoints(self):
        return sorted((self.folder / "storage").glob("checkpoints/*/*"))

    def export(self, name="tiny", revision=None):
        return cltune.load_runs(name, storage=self.storage, revision=revision)

    @contextmanager
    def optuna(self):
        with (
            closing(Store(Location.of(self.storage), create=False)) as store,
            optuna_storage(store) as storage,
        ):
            yield storage

    def trials(self):
        """By the name of each Optuna study."""
        with self.optuna() as storage:
            names = optuna.get_all_study_names(storage)
            return {name: optuna.load_study(study_name=name, storage=storage).trials for name in names}

    def assert_ends_as(self, expected, name="tiny"):
        """The same export, each cell once in Optuna too, no trial running and no checkpoint left."""
        assert_same(self.export(name), expected)
        studies = self.trials()
        for arm, rows in expected.groupby("arm"):
            trials = [trial for trial in studies[f"{name}/{arm}"] if trial.state != TrialState.FAIL]
            assert {trial.state for trial in trials} == {TrialState.COMPLETE}
            assert set(Counter(trial.user_attrs["cell"] for trial in trials).values()) == {1}
            means = rows.groupby("trial")["val_faa"].mean()
            np.testing.assert_allclose(
                sorted(t.user_attrs["val_faa"] for t in trials), sorted(means), rtol=1e-12
            )
            assert all(t.value == t.user_attrs["val_faa"] for t in trials if "diverged" not in t.user_attrs)
        assert self.checkpoints() == []


def assert_same(runs, expected):
    assert len(expected)
    pd.testing.assert_frame_equal(
        runs.drop(columns=TIMINGS), expected.drop(columns=TIMINGS), check_exact=True
    )


def undisturbed_export(folder, study=STUDY):
    with Lab(folder, study=study) as lab:
        return lab.run()


def _is_worker(process):
    with suppress(psutil.NoSuchProcess):
        return "cltune.workers.worker" in process.cmdline()
    return False


def _locked(log):
    file = log.open("ab")
    fcntl.flock(file, fcntl.LOCK_SH)
    return file


def _heed_interrupts():
    """A shell's background job, as in CI, passes on that SIGINT is to be ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _main(arguments, log, environment):
    from cltune.study.__main__ import main

    os.setsid()
    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(environment)
    with _locked(log) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    _heed_interrupts()
    sys.exit(main(arguments))
