"""Runs jobs in this process or in local worker processes."""

import os
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Protocol

from cltune.engine.job import Job
from cltune.study.running.process import Answer, Worker
from cltune.study.running.worker import answer


class Executor(Protocol):
    @property
    def device(self) -> str: ...

    @property
    def width(self) -> int:
        """How many jobs it works on at once."""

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
        self.device, self.width = devices[0], workers
        self._threads = max(1, cores() // workers)
        if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(limit):
            self._threads = min(self._threads, int(limit))
        self._workers = [Worker(devices[index % len(devices)], self._threads) for index in range(workers)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in reversed(self._workers):
            self._idle.put(worker)
        self._spawn = always_spawn
        self._pool = ThreadPoolExecutor(workers)

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Answer]]:
        self._spawn |= len(jobs) > 1
        if (len(self._workers) == 1 or not self._spawn) and not any(job.needs_a_process for job in jobs):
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
