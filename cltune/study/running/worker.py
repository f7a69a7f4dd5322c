"""A worker process: reads jobs from its standard input and writes back results. It ends with that input.

torch is imported late, so that a worker notices its coordinator's end even while it starts.
"""

import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cltune.engine.runner import Job, JobResult


def answer(job: "Job", device: str, cores: int) -> "JobResult | str":
    """The job's results, or the traceback of what kept it from giving any."""
    from cltune.data.resident import load_benchmark
    from cltune.engine.runner import run_job
    from cltune.engine.traits import traits_of

    spec = job.trainings[0].spec
    try:
        if load_benchmark(spec.data).fingerprint != spec.fingerprint:
            load_benchmark.cache_clear()  # a Dask worker may outlive a change to the files
        if any(run.key != replace(run).key for training in job.trainings for run in training.runs):
            return "A file that the settings name has changed, or this worker has another copy of it."
        small = traits_of(spec.model, load_benchmark(spec.data).input_shape).small
        return run_job(job, device, 1 if small else cores)
    except (Exception, SystemExit):  # a plug-in may call sys.exit
        return traceback.format_exc()


def send(pipe: IO[bytes], message: Any) -> None:
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    pipe.write(len(content).to_bytes(8) + content)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    size = int.from_bytes(header := pipe.read(8))
    if len(header) < 8 or len(content := pipe.read(size)) < size:
        raise EOFError
    return content


def _listen(jobs: "queue.Queue[bytes]") -> None:
    """Its own thread, so that the worker ends at once with its coordinator, even in the midst of a job."""
    try:
        while True:
            jobs.put(receive(sys.stdin.buffer))
    finally:
        os._exit(0)


def main() -> None:
    # As an exception, a library could turn it into an error that would be stored as the run's own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a plug-in prints must stay out of the results
    sys.stdout = sys.stderr
    logging.basicConfig(format="%(message)s")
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
