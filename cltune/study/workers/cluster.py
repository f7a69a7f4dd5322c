"""Runs jobs on a Dask cluster. Workers get specs, plug-in source included, and never see the database.

The scheduler unpickles what it passes on. So jobs travel as bytes and torch is imported late, or the
scheduler would stall while it loads torch.
"""

import contextlib
import logging
import pickle
import shutil
import threading
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import cltune
from cltune.errors import CltuneError, OptionError
from cltune.study.workers.device_faults import UnusableDevice, may_be_the_devices
from cltune.study.workers.worker import answer
from cltune.support.notices import notice

if TYPE_CHECKING:
    from cltune.engine.job import Job
    from cltune.study.workers.process import Answer, Worker

# A job sets torch's global seed and thread count, so a worker with several threads takes one at a time.
_ONE_JOB_AT_A_TIME = threading.Lock()
_TENDING_SECONDS = 2


class DaskExecutor:
    def __init__(self, address: str, device: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise OptionError(
                "--scheduler", 'needs Dask: pip install ".[dask]" in cltune\'s folder.'
            ) from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OptionError("--scheduler", f"no Dask scheduler answers at {address}: {error}") from None
        self._choice, self._device = device, ""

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
        from distributed import KilledWorker

        finishing: SimpleQueue[Any] = SimpleQueue()
        places: dict[Any, int] = {}
        tried: list[set[str]] = [set() for _ in jobs]

        def submit(place: int, **where: Any) -> None:
            given = pickle.dumps(jobs[place]), self._choice, cltune.__version__
            future = self._client.submit(_work, *given, pure=False, priority=-place, **where)
            places[future] = place
            future.add_done_callback(finishing.put)

        with self._explained():
            for place in range(len(jobs)):
                submit(place)
        while places:
            self.tend()
            try:
                future = finishing.get(timeout=_TENDING_SECONDS)
            except Empty:
                continue
            place = places.pop(future)
            with self._explained():
                try:
                    worker, result = self._result(future)
                except KilledWorker as error:  # Dask has tried it on several workers already
                    worker, result = "", str(error)
                future.release()
                tried[place].add(worker)
                if isinstance(result, UnusableDevice):
                    self._retire(worker, result)
                    submit(place)
                    continue
                if may_be_the_devices(result) and (others := self._client.nthreads().keys() - tried[place]):
                    submit(place, workers=others, allow_other_workers=True)  # which may all leave
                    continue
            yield jobs[place], result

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


def _first_device(choice: str) -> str:
    from cltune.engine.devices import devices_for

    return devices_for(choice)[0]


def _work(job: bytes, choice: str, version: str) -> tuple[str, "Answer | UnusableDevice"]:
    """The worker's address, and its answer."""
    from distributed import get_worker

    if version != cltune.__version__:
        raise OptionError(
            "--scheduler", f"a worker has cltune {cltune.__version__}, and the coordinator {version}."
        )
    from cltune.study.workers.process import needs_a_process

    here = get_worker()
    with _ONE_JOB_AT_A_TIME:
        unpacked = pickle.loads(job)
        try:
            device, threads = _first_device(choice), here.state.nthreads
            if needs_a_process(unpacked, device):
                return here.address, _own_process(device, threads).run(unpacked)
            return here.address, answer(unpacked, device, threads)
        except (UnusableDevice, OptionError) as fault:  # the latter if it has no such device at all
            return here.address, UnusableDevice(str(fault).rstrip("."))


@cache
def _own_process(device: str, threads: int) -> "Worker":
    """It ends with the Dask worker, whose pipe it reads."""
    from cltune.study.workers.process import Worker

    return Worker(device, threads)
