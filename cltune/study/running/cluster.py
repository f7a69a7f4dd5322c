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
from typing import TYPE_CHECKING

import cltune
from cltune.errors import CltuneError, OptionError
from cltune.study.running.worker import answer

if TYPE_CHECKING:
    from cltune.engine.job import Job
    from cltune.study.running.process import Answer, Worker

# A job sets torch's global seed and thread count, so a worker with several threads takes one at a time.
_ONE_JOB_AT_A_TIME = threading.Lock()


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

    @property
    def device(self) -> str:
        """The stack size depends on it, so it is the workers' and not the coordinator's."""
        if not self._device:
            if not self._client.nthreads():
                logging.getLogger("cltune").warning("Waiting for a Dask worker to join.")
            try:
                self._device = self._client.submit(_first_device, self._choice, pure=False).result()
            except CltuneError:
                raise
            except Exception as error:
                raise self._broken(error) from None
        return self._device

    @cached_property
    def width(self) -> int:
        with contextlib.suppress(Exception):  # only the dashboard would be wrong
            return max(len(self._client.nthreads()), 1)
        return 1

    def map(self, jobs: Sequence["Job"]) -> Iterator[tuple["Job", "Answer"]]:
        from distributed import KilledWorker, as_completed

        common = self._choice, cltune.__version__
        try:
            futures = {
                self._client.submit(_work, pickle.dumps(job), *common, pure=False, priority=-place): job
                for place, job in enumerate(jobs)
            }
        except Exception as error:
            raise self._broken(error) from None
        for future in as_completed(list(futures), loop=self._client.loop):
            try:
                result = future.result()
            except KilledWorker as error:  # Dask has tried it on several workers already
                result = str(error)
            except Exception as error:
                raise self._broken(error) from None
            yield futures.pop(future), result
            future.release()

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

    def _broken(self, error: Exception) -> OptionError:
        cause = f"{type(error).__name__}: {error}".strip().split("\n")[0]
        return OptionError(
            "--scheduler",
            f"the cluster cannot go on ({cause}). Check that it is up and has this cltune on the scheduler "
            "and every worker, then run the same command again.",
        )


def _first_device(choice: str) -> str:
    from cltune.engine.devices import devices_for

    return devices_for(choice)[0]


def _work(job: bytes, device: str, version: str) -> "Answer":
    from distributed import get_worker

    if version != cltune.__version__:
        raise CltuneError(f"a worker has cltune {cltune.__version__}, and the coordinator {version}")
    threads = get_worker().state.nthreads
    with _ONE_JOB_AT_A_TIME:
        unpacked, place = pickle.loads(job), (_first_device(device), threads)
        return _own_process(*place).run(unpacked) if unpacked.needs_a_process else answer(unpacked, *place)


@cache
def _own_process(device: str, threads: int) -> "Worker":
    """It ends with the Dask worker, whose pipe it reads."""
    from cltune.study.running.process import Worker

    return Worker(device, threads)
