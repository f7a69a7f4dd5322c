"""Runs jobs in this process or in local worker processes."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Protocol

from cltune.engine.job import Job
from cltune.support.notices import notice
from cltune.workers.device_faults import UnusableDevice, may_be_the_devices
from cltune.workers.process import Answer, Worker, needs_a_process
from cltune.workers.worker import answer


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


def threads_for(workers: int) -> int:
    """How many each of so many workers may use."""
    threads, limit = max(1, cores() // workers), os.environ.get("OMP_NUM_THREADS", "")
    return min(threads, int(limit)) if limit.isdecimal() and int(limit) else threads


class LocalExecutor:
    """Workers take the devices in turn and divide the cores. They start when there are two jobs to do."""

    def __init__(self, devices: Sequence[str], workers: int, always_spawn: bool) -> None:
        self.device, self.width = devices[0], workers
        self._threads = threads_for(workers)
        self._workers = [Worker(devices[index % len(devices)], self._threads) for index in range(workers)]
        self._idle, self._usable = list(self._workers), {worker.device for worker in self._workers}
        self._changed = threading.Condition()
        self._last_fault = UnusableDevice()
        self._spawn = always_spawn
        self._pool = ThreadPoolExecutor(workers)

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Answer]]:
        self._spawn |= len(jobs) > 1
        alone = len(self._workers) == 1 or not self._spawn
        if alone and not any(needs_a_process(job, self.device) for job in jobs):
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
        """A failure that may be the device's stands only once the job has been on every device."""
        result: Answer | None = None
        tried: set[str] = set()
        while worker := self._take(tried):
            try:
                result = worker.run(job)
            except UnusableDevice as fault:
                self._give_up(worker.device, fault)
                continue
            finally:
                with self._changed:
                    self._idle.insert(0, worker)
                    self._changed.notify_all()
            if not may_be_the_devices(result):
                return result
            tried.add(worker.device)
            if self._usable - tried:
                notice(f"A job failed on {worker.device}, which may be busy or faulty. It tries another.")
        if result is None or not self._usable:
            raise self._last_fault.as_the_last()
        return result

    def _take(self, tried: set[str]) -> Worker | None:
        """Waits for a worker on a usable device that the job has not been on. None if there is no such."""
        with self._changed:
            while wanted := self._usable - tried:
                if worker := next((idle for idle in self._idle if idle.device in wanted), None):
                    self._idle.remove(worker)
                    return worker
                self._changed.wait()
        return None

    def _give_up(self, device: str, fault: UnusableDevice) -> None:
        with self._changed:
            self._usable, self._last_fault = self._usable - {device}, fault
            if self._usable:
                notice(f"{fault}. Its jobs go to the other devices.")
