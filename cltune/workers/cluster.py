"""Runs jobs on a Dask cluster. Workers get specs, plug-in source included, and never see the database.

The scheduler unpickles what it passes on. So jobs travel as bytes and torch is imported late, or the
scheduler would stall while it loads torch.
"""

import bisect
import contextlib
import logging
import pickle
import shutil
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import cltune
from cltune.errors import CltuneError, OptionError
from cltune.support.notices import notice
from cltune.workers.device_faults import UnusableDevice, may_be_the_devices
from cltune.workers.worker import answer

if TYPE_CHECKING:
    from cltune.engine.job import Job
    from cltune.workers.process import Answer, Worker

    _Outcome: TypeAlias = "Answer | UnusableDevice | _Lost"

# A job sets torch's global seed and thread count, and another study may send this worker one too.
_ONE_JOB_AT_A_TIME = threading.Lock()
_TENDING_SECONDS = 0.5
_MOST_DEATHS = 4
_DIED = (
    f"Its worker was lost {_MOST_DEATHS} times before it had finished another task. "
    "It may crash its worker, or need more memory or time than that has."
)


@dataclass(eq=False)
class _Attempt:
    """A job. tried: the workers that have answered it. deaths: those lost since `saved` last grew."""

    place: int
    job: "Job"
    tried: set[str] = field(default_factory=set)
    saved: int = 0
    deaths: int = 0


class _Lost:
    """The worker has gone, and with it the job."""


class DaskExecutor:
    def __init__(self, address: str, device: str, security: Any = None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise OptionError(
                "--scheduler", 'needs Dask: pip install ".[dask]" in cltune\'s folder.'
            ) from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False, security=security)
        except (OSError, ValueError) as error:
            raise OptionError("--scheduler", f"no Dask scheduler answers at {address}: {error}") from None
        self._choice, self._device = device, ""
        self._taken: Counter[str] = Counter()

    def tend(self) -> None:
        """Called while it waits for an answer. Whoever provides the workers can look after them here."""

    @property
    def device(self) -> str:
        """The stack size depends on it, so it is the workers' and not the coordinator's."""
        if not self._device:
            if not self._client.nthreads():
                logging.getLogger("cltune").warning("Waiting for a Dask worker to join.")
            with self._explained():
                self._device = self._result(self._client.submit(_first_device, self._choice, pure=False))
        return self._device

    @cached_property
    def width(self) -> int:
        with contextlib.suppress(Exception):  # only the dashboard would be wrong
            return max(len(self._client.nthreads()), 1)
        return 1

    def map(self, jobs: Sequence["Job"]) -> Iterator[tuple["Job", "Answer"]]:
        """Gives each worker one job at a time. Dask would give it one for each thread, and queue more."""
        waiting, finishing = [_Attempt(place, job) for place, job in enumerate(jobs)], threading.Event()
        running: dict[str, tuple[_Attempt, Any]] = {}
        while waiting or running:
            self.tend()
            finishing.clear()
            answers = []
            with self._explained():
                workers = set(self._client.nthreads())
                for worker, (attempt, future) in list(running.items()):
                    if (outcome := _outcome(future, worker in workers)) is None:
                        continue
                    del running[worker]
                    if (result := self._settled(attempt, worker, outcome, workers)) is None:
                        bisect.insort(waiting, attempt, key=attrgetter("place"))
                    else:
                        answers.append((attempt.job, result))
                for worker in sorted(workers - running.keys()):
                    # One that has been on every worker that is left is taken by any.
                    fresh = (each for each in waiting if worker not in each.tried or workers <= each.tried)
                    if chosen := next(fresh, None):
                        waiting.remove(chosen)
                        running[worker] = chosen, self._hand_over(chosen, worker, finishing)
            yield from answers
            if not answers:
                finishing.wait(_TENDING_SECONDS)

    def _hand_over(self, attempt: _Attempt, worker: str, finishing: threading.Event) -> Any:
        self._taken[worker] += 1
        given = pickle.dumps(attempt.job), self._choice, cltune.__version__
        future = self._client.submit(_work, *given, pure=False, workers=[worker])
        future.add_done_callback(lambda _: finishing.set())
        return future

    def _settled(
        self, attempt: _Attempt, worker: str, outcome: "_Outcome", workers: set[str]
    ) -> "Answer | None":
        """The job's answer, or None if it is to be tried again. A worker that is retired leaves `workers`."""
        if isinstance(outcome, UnusableDevice):
            self._retire(worker, outcome)
            workers.discard(worker)
            return None
        if isinstance(outcome, _Lost):
            saved = attempt.job.tasks_saved()
            attempt.deaths = 0 if saved > attempt.saved else attempt.deaths + self.had_a_fair_start(worker)
            attempt.saved = max(saved, attempt.saved)
            return _DIED if attempt.deaths >= _MOST_DEATHS else None
        attempt.tried.add(worker)
        return None if may_be_the_devices(outcome) and workers - attempt.tried else outcome

    def had_a_fair_start(self, worker: str) -> bool:
        """Whether the job that this worker was lost with could have been expected to get somewhere."""
        return True

    def clean(self, folder: Path) -> None:
        with contextlib.suppress(Exception):  # every result is stored, so the cluster may be gone
            self._client.run(shutil.rmtree, folder, ignore_errors=True, on_error="ignore")

    def close(self) -> None:
        silenced = logging.root.manager.disable
        logging.disable(logging.ERROR)  # a client that is trying to reconnect logs its end as a traceback
        try:
            self._client.close()
        finally:
            logging.disable(silenced)

    def _result(self, future: Any) -> Any:
        while True:
            self.tend()
            try:
                return future.result(timeout=_TENDING_SECONDS)
            except TimeoutError:
                if future.done():  # so the timeout is the transfer's, or the task's own
                    return future.result()

    def _retire(self, worker: str, fault: UnusableDevice) -> None:
        """It answers at once, so Dask would otherwise keep handing it the queue."""
        if self._client.nthreads().keys() == {worker}:
            raise fault.as_the_last()
        notice(f"{fault}. The Dask worker {worker} is retired, and its jobs go to the others.")
        self._client.retire_workers([worker], close_workers=True)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except CltuneError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".strip().split("\n")[0]
            raise OptionError(
                "--scheduler",
                f"the cluster cannot go on ({cause}). Check that it is up and has this cltune on the "
                "scheduler and every worker, then run the same command again.",
            ) from None


def _outcome(future: Any, has_worker: bool) -> "_Outcome | None":
    """None while the job is going on."""
    from distributed import KilledWorker

    try:
        if has_worker and not future.done():
            return None
        outcome = future.result(timeout=_TENDING_SECONDS) if future.done() else _Lost()
    except KilledWorker:
        outcome = _Lost()
    except TimeoutError:  # its answer went with the worker
        if future.status == "error":
            raise
        return None
    future.release()
    return outcome


def _first_device(choice: str) -> str:
    from cltune.engine.devices import devices_for

    return devices_for(choice)[0]


def _work(job: bytes, choice: str, version: str) -> "Answer | UnusableDevice":
    from distributed import get_worker

    if version != cltune.__version__:
        raise OptionError(
            "--scheduler", f"a worker has cltune {cltune.__version__}, and the coordinator {version}."
        )
    from cltune.workers.process import needs_a_process

    here = get_worker()
    with _ONE_JOB_AT_A_TIME:
        unpacked = pickle.loads(job)
        try:
            device, threads = _first_device(choice), here.state.nthreads
            if needs_a_process(unpacked, device):
                return _own_process(device, threads).run(unpacked)
            return answer(unpacked, device, threads)
        except (UnusableDevice, OptionError) as fault:  # the latter if it has no such device at all
            return UnusableDevice(str(fault).rstrip("."))


@cache
def _own_process(device: str, threads: int) -> "Worker":
    """It ends with the Dask worker, whose pipe it reads."""
    from cltune.workers.process import Worker

    return Worker(device, threads)
