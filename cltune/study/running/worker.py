"""A worker process: reads jobs from its standard input and writes back results. It ends with that input.

torch is imported late, so that a worker notices its coordinator's end even while it starts.
"""

import ctypes
import os
import pickle
import platform
import queue
import signal
import sys
import threading
import traceback
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cltune.engine.runner import Job, JobResult

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def answer(job: "Job", device: str, cores: int) -> "JobResult | str":
    """The job's results, or the traceback of what kept it from giving any."""
    from cltune.data.resident import load_benchmark
    from cltune.engine.runner import load_inputs, run_job
    from cltune.engine.traits import traits_of

    spec = job.trainings[0].spec
    try:
        if load_benchmark(spec.data).fingerprint != spec.fingerprint:
            load_benchmark.cache_clear()  # a Dask worker may outlive a change to the files
        if any(run.key != replace(run).key for training in job.trainings for run in training.runs):
            return "A file that the settings name has changed, or this worker has another copy of it."
        load_inputs(spec, device, cores)
        small = traits_of(spec.model, load_benchmark(spec.data).input_shape).small
        return run_job(job, device, 1 if small else cores)
    except (Exception, SystemExit):  # a plug-in may call sys.exit
        return traceback.format_exc()


def send(pipe: IO[bytes], message: Any) -> None:
    """Pickled twice, so that receiving it imports nothing."""
    pipe.write(pickle.dumps(pickle.dumps(message, pickle.HIGHEST_PROTOCOL)))
    pipe.flush()


def _listen(jobs: "queue.Queue[bytes]") -> None:
    """Its own thread, so that the worker ends at once with its coordinator, even in the midst of a job."""
    try:
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def keep_freed_memory() -> None:
    """By default glibc gives each step's activations back to the kernel, and faults them in again.

    This cannot be undone, so it is only for processes that are cltune's own.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


def main() -> None:
    keep_freed_memory()
    # As an exception, a library could turn it into an error that would be stored as the run's own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a plug-in prints must stay out of the results
    sys.stdout = sys.stderr
    jobs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    try:
        while True:
            send(results, answer(*pickle.loads(jobs.get())))
    except BrokenPipeError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # an ordinary exit would abort, because the listening thread holds the standard input


if __name__ == "__main__":
    main()
