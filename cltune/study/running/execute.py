"""Runs jobs in this process or in local worker processes."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Protocol

from cltune.engine.runner import Job, JobResult
from cltune.notices import notice
from cltune.study.running.worker import answer, send

_ATTEMPTS = 4
# A job's results, or the text of the error that kept it from giving any.
Answer = JobResult | str


class Executor(Protocol):
    @property
    def device(self) -> str: ...

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Answer]]:
        """In the order in which they finish."""

    def clean(self, folder: Path) -> None:
        """Removes the checkpoints that workers wrote where the coordinator cannot see them."""

    def close(self) -> None: ...


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalExecutor:
    """Workers take the devices in turn and divide the cores. They start when there are two jobs to do."""

    def __init__(self, devices: Sequence[str], workers: int, always_spawn: bool) -> None:
        self.device = devices[0]
        self._threads = max(1, cores() // workers)
        if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(limit):
            self._threads = min(self._threads, int(limit))
        self._workers = [_Worker(devices[index % len(devices)], self._threads) for index in range(workers)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in reversed(self._workers):
            self._idle.put(worker)
        self._spawn = always_spawn
        self._pool = ThreadPoolExecutor(workers)

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Answer]]:
        self._spawn |= len(jobs) > 1
        if len(self._workers) == 1 or not self._spawn:
            for job in jobs:
                yield job, answer(job, self.device, self._threads)
            return
        futures = {self._pool.submit(self._run_apart, job): job for job in jobs}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()

    def clean(self, folder: Path) -> None:
        """Local workers write only where the coordinator does."""

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.retire()
        self._pool.shutdown()
        for worker in self._workers:
            worker.stop()

    def _run_apart(self, job: Job) -> Answer:
        worker = self._idle.get()
        try:
            return worker.run(job)
        finally:
            self._idle.put(worker)


class _Worker:
    """A plain subprocess: unlike multiprocessing, it never imports the user's script or inherits a lock."""

    def __init__(self, device: str, threads: int) -> None:
        self._device, self._threads = device, threads
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = False

    def run(self, job: Job) -> Answer:
        for _ in range(_ATTEMPTS):
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
                if not self._retired:
                    send(process.stdin, (job, self._device, self._threads))
                    return pickle.loads(pickle.load(process.stdout))
            self.stop()
            if self._retired:
                break
            notice(
                f"Worker process {process.pid} died with status {process.returncode}. Its job starts again."
            )
        return (
            f"The worker process died on each of {_ATTEMPTS} attempts, last with status {process.returncode}."
        )

    def retire(self) -> None:
        self._retired = True
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(OSError), process:  # closes its pipes and waits for it
                pass
            process.wait()

    def _start(self) -> "subprocess.Popen[bytes]":
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self._threads))
        paths = {
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(path or str(Path.cwd()) for path in sys.path),
        }
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "cltune.study.running.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | threads | paths,
            start_new_session=True,  # Ctrl-C is for the coordinator alone
        )
