"""Keeps a number of SLURM jobs going as Dask workers. dask-jobqueue's own file says what a job asks for."""

import logging
import shutil
import signal
import subprocess
import time
from itertools import count
from pathlib import Path
from typing import Any

from cltune.errors import OptionError
from cltune.support.notices import notice
from cltune.workers.cluster import DaskExecutor

_SECONDS_BETWEEN_LOOKS = 5
_MOST_FALSE_STARTS = 3
# Failures in a row. A job that SLURM has never taken is likely to be wrong, and otherwise SLURM is unwell.
_MOST_REFUSALS_AT_FIRST, _MOST_REFUSALS, _MOST_SILENCES = 3, 120, 3
_FILE = "jobqueue.slurm in ~/.config/dask/jobqueue.yaml"


class SlurmExecutor(DaskExecutor):
    """It asks squeue which jobs are left, as Dask never learns of one that ends before it joins."""

    def __init__(self, jobs: int, device: str) -> None:
        self._cluster = _cluster()
        self._wanted, self._names, self._next_look = jobs, (f"cltune-{n}" for n in count()), 0.0
        self._jobs: dict[str, Any] = {}
        self._false_starts = self._refusals = self._silences = 0
        self._most_refusals = _MOST_REFUSALS_AT_FIRST
        super().__init__(self._cluster.scheduler_address, device, self._cluster.security)

    @property
    def width(self) -> int:
        return self._wanted

    def had_a_fair_start(self, worker: str) -> bool:
        """One that has done other jobs may have been near its time limit."""
        return self._taken[worker] == 1

    def tend(self) -> None:
        if time.monotonic() < self._next_look:
            return
        for number in self._ended():
            job = self._jobs.pop(number)
            self._false_starts = 0 if job.name in self._arrivals else self._false_starts + 1
            if self._false_starts >= _MOST_FALSE_STARTS * self._wanted:
                raise _refusal(
                    f"{self._false_starts} jobs in a row ended before their worker joined. The output of "
                    f"job {number} says why: it is slurm-{number}.out, or in the log-directory of {_FILE}."
                )
        while len(self._jobs) < self._wanted and self._submit():
            pass
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def close(self) -> None:
        try:
            for job in self._jobs.values():
                self._cluster.sync(job.close)
        finally:
            super().close()
            self._cluster.close()

    def _submit(self) -> bool:
        options = self._cluster.new_spec["options"]  # with the files of the workers' certificate
        job = self._cluster.job_cls(self._cluster.scheduler_address, name=next(self._names), **options)
        try:
            self._cluster.sync(job.start)
        except RuntimeError as error:
            said = " ".join(str(error).rpartition("stderr:")[2].split())
            self._refusals += 1
            if not self._jobs and self._refusals >= self._most_refusals:
                raise _refusal(
                    f"SLURM refused the job {self._refusals} times ({said}). Check {_FILE}."
                ) from None
            notice(f"SLURM refused a job ({said}). Trying again.")
            return False
        self._jobs[job.job_id] = job
        self._refusals, self._most_refusals = 0, _MOST_REFUSALS
        return True

    def _ended(self) -> list[str]:
        if not self._jobs:
            return []
        asked = ["squeue", "--me", "--all", "--noheader", "--format=%i"]
        listed = subprocess.run(asked, capture_output=True, text=True, check=False)
        self._silences = self._silences + 1 if listed.returncode else 0
        if not listed.returncode:
            return [number for number in self._jobs if number not in listed.stdout.split()]
        if self._silences < _MOST_SILENCES:  # a busy controller says nothing about the jobs
            return []
        notice(
            f"squeue keeps failing ({' '.join(listed.stderr.split())}). Until it answers, a job is replaced "
            "only if its worker has joined and left."
        )
        present = {worker.name for worker in list(self._cluster.scheduler.workers.values())}
        left = [number for number, job in self._jobs.items() if job.name in self._arrivals - present]
        for number in left:  # it may not have ended
            self._cluster.sync(self._jobs[number].close)
        return left

    @property
    def _arrivals(self) -> set[object]:
        return set(self._cluster.scheduler.plugins["cltune-arrivals"].names)


def _cluster() -> Any:
    """A Dask scheduler in this process, with no workers yet. It talks only to holders of its certificate."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        import cryptography  # noqa: F401  (with which Dask makes the certificate)
        import dask
        from dask_jobqueue import SLURMCluster
        from distributed import SchedulerPlugin
    except ImportError:
        raise _refusal(
            'needs dask-jobqueue and cryptography: pip install ".[slurm]" in cltune\'s folder.'
        ) from None
    signal.signal(signal.SIGINT, on_interrupt)  # that import makes Ctrl-C exit with the status of success
    if missing := [name for name in ("sbatch", "squeue", "scancel") if not shutil.which(name)]:
        raise _refusal(f"there is no {missing[0]} on this machine. Run cltune where you submit jobs.")
    if missing := [key for key in ("cores", "memory") if not dask.config.get(f"jobqueue.slurm.{key}")]:
        raise _refusal(f"set a job's {' and '.join(missing)} under {_FILE}.")

    class Arrivals(SchedulerPlugin):
        def __init__(self) -> None:
            self.names: set[object] = set()

        def add_worker(self, scheduler: Any, worker: str) -> None:
            self.names.add(scheduler.workers[worker].name)

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = quiet | (dask.config.get("jobqueue.slurm.scheduler-options", None) or {})
    try:
        cluster = SLURMCluster(
            processes=1,
            security=True,
            # Jobs start in the current folder, so the nodes can read the certificate there.
            shared_temp_directory=dask.config.get("jobqueue.slurm.shared-temp-directory", None)
            or str(Path.cwd()),
            scheduler_options=options,
            silence_logs=logging.CRITICAL,
        )
    except (ValueError, TypeError, RuntimeError, OSError) as error:
        raise _refusal(f"{error} Check {_FILE}.") from None
    cluster.scheduler.add_plugin(Arrivals(), name="cltune-arrivals")
    return cluster


def _refusal(cause: str) -> OptionError:
    return OptionError("--scheduler slurm", cause)
