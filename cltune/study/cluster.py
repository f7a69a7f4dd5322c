"""Runs jobs on a Dask cluster. Workers get specs, plug-in source included, and never see the database."""

import logging
import shutil
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import cltune
from cltune.engine.devices import devices_for
from cltune.engine.runner import Job, run_job
from cltune.errors import CltuneError, OptionError
from cltune.study.execute import Answer, threads_for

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
                self._device = self._client.submit(devices_for, self._choice, pure=False).result()[0]
            except CltuneError:
                raise
            except Exception as error:
                raise OptionError(
                    "--scheduler", f"a worker cannot run cltune. Is it installed there? {error}"
                ) from None
        return self._device

    def map(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Answer]]:
        from distributed import KilledWorker, as_completed

        submit = self._client.submit
        futures = {
            submit(_run_on_worker, job, self._choice, cltune.__version__, pure=False, priority=-place): job
            for place, job in enumerate(jobs)
        }
        for future in as_completed(list(futures), loop=self._client.loop):
            try:
                answer = future.result()
            except KilledWorker as error:  # Dask has tried it on several workers already
                answer = str(error)
            except Exception as error:
                raise CltuneError(
                    f"--scheduler: lost the cluster ({error!r}). Run the same command again."
                ) from None
            yield futures.pop(future), answer
            future.release()

    def clean(self, folder: Path) -> None:
        self._client.run(shutil.rmtree, folder, ignore_errors=True, on_error="ignore")

    def close(self) -> None:
        self._client.close()


def _run_on_worker(job: Job, device: str, version: str) -> Answer:
    from distributed import get_worker

    if version != cltune.__version__:
        return f"The worker has cltune {cltune.__version__}, and the coordinator {version}."
    with _ONE_JOB_AT_A_TIME:
        try:
            return run_job(job, devices_for(device)[0], threads_for(job, get_worker().state.nthreads))
        except Exception:
            return traceback.format_exc()
