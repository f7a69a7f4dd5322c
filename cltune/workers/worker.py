"""A worker process: reads jobs from its standard input and writes back results. It ends with that input.

torch is imported late, so that a worker notices its coordinator's end even while it starts.
"""

import contextlib
import ctypes
import gc
import json
import os
import pickle
import platform
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any

from cltune.plugins.opened import Opened, naming
from cltune.plugins.plugin import forget_plugins
from cltune.workers.device_faults import UnusableDevice

if TYPE_CHECKING:
    from cltune.engine.job import Job, JobResult

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_PR_SET_CHILD_SUBREAPER = 36
# Sent ahead of the results, when the imports and the data are loaded and a time limit starts to count.
BEGUN = None
# Arguments of Popen that keep Ctrl-C for the coordinator alone: one for POSIX, and one for Windows.
APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


def answer(
    job: "Job", device: str, cores: int, begun: Callable[[], None] = lambda: None
) -> "JobResult | str":
    """The job's results, or the traceback of what kept it from giving any. It may raise UnusableDevice."""
    try:
        if job.marker:
            with contextlib.suppress(OSError):  # only `status` would miss it
                job.marker.parent.mkdir(parents=True, exist_ok=True)
                job.marker.write_text(json.dumps([run.key for run in job.runs]))
        _begin(job.start)
        if any(run.key != replace(run).key for run in job.runs):
            return "A file that the settings name has changed, or this worker has another copy of it."
        with _opening(job) as opened:
            if job.runs[0].built_in:
                result = _built_in(job, device, cores, begun)
            else:
                result = _outside(job, device, begun, *opened.values())
        if opened and all(record.status == "failed" for record in result.records):
            forget_plugins()  # what it read is in no stored result, and must not be charged to the next job
            opened = {code: {heard for heard in own if heard[0] == "write"} for code, own in opened.items()}
        return replace(result, opened=opened)
    except UnusableDevice:
        raise
    except (Exception, SystemExit):  # a plug-in may call sys.exit
        return traceback.format_exc()


@lru_cache(maxsize=1)
def _begin(start: str) -> None:
    forget_plugins()


@contextlib.contextmanager
def _opening(job: "Job") -> Iterator[dict[str, Opened]]:
    """By code, the files that the job's runs turn out to open."""
    from cltune.outside.named import named_paths

    specs = {run.code: run for run in job.runs if run.code}
    opened: dict[str, Opened] = {code: set() for code in specs}
    with contextlib.ExitStack() as stack:
        for code in specs:
            named = {path for run in job.runs if run.code == code for path in named_paths(run)}
            stack.enter_context(naming(named, opened[code]))
        yield opened
        for code, spec in specs.items():
            opened[code].update(*(plugin.opened() for plugin in spec.plugins))


def _built_in(job: "Job", device: str, cores: int, begun: Callable[[], None]) -> "JobResult":
    from cltune.data.resident import load_benchmark
    from cltune.engine.devices import why_unusable
    from cltune.engine.fast.traits import traits_of
    from cltune.engine.runner import load_inputs, run_job

    if cause := why_unusable(device):
        raise UnusableDevice(f"{device} on {platform.node()} cannot be used ({cause})")
    spec = job.trainings[0].spec
    if load_benchmark(spec.data).fingerprint != spec.fingerprint:
        load_benchmark.cache_clear()  # a Dask worker may outlive a change to the files
    load_inputs(spec, device, cores)
    small = traits_of(spec.model, load_benchmark(spec.data).input_shape).small
    begun()
    return run_job(job, device, 1 if small else cores)


def _outside(job: "Job", device: str, begun: Callable[[], None], opened: Opened) -> "JobResult":
    from cltune.engine.job import JobResult
    from cltune.outside.calling import import_libraries, run_outside
    from cltune.spec import OutsideSpec

    (spec,) = job.runs
    assert isinstance(spec, OutsideSpec) and job.log
    import_libraries(spec)
    begun()
    try:
        return JobResult([run_outside(spec, job.log, device, opened)], {})
    finally:
        _end_children()


def end_descendants(process: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def _end_children() -> None:
    """Looks for them only if there are any, as that takes long on a busy machine."""
    if os.name != "posix":
        return end_descendants(os.getpid())
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                end_descendants(os.getpid())


def send(pipe: IO[bytes], message: Any) -> None:
    """Pickled twice, so that receiving it imports nothing."""
    pipe.write(pickle.dumps(pickle.dumps(message, pickle.HIGHEST_PROTOCOL)))
    pipe.flush()


def _listen(source: IO[bytes], jobs: "queue.Queue[bytes]") -> None:
    """Its own thread, so that the worker ends at once with its coordinator, even in the midst of a job."""
    try:
        while True:
            jobs.put(pickle.load(source))
    finally:
        _leave(0)


def _leave(status: int) -> None:
    """An ordinary exit would abort, because the listening thread holds the input."""
    try:
        _end_children()
    finally:
        os._exit(status)


def keep_freed_memory() -> None:
    """By default glibc gives each step's activations back to the kernel, and faults them in again.

    This cannot be undone, so it is only for processes that are cltune's own.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


def tune_own_process() -> None:
    keep_freed_memory()
    # At Python's default, the collector goes through torch's objects again and again while they are imported.
    gc.set_threshold(100_000)


def main() -> None:
    tune_own_process()
    # As an exception, a library could turn it into an error that would be stored as the run's own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":  # a trainer's orphans then become this process's children, and can be found
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    source, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a plug-in prints must stay out of the results
    sys.stdout = sys.stderr
    jobs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(source, jobs), daemon=True).start()
    try:
        while True:
            job, device, cores = pickle.loads(jobs.get())
            try:
                send(results, answer(job, device, cores, lambda: send(results, BEGUN)))
            except UnusableDevice as error:
                send(results, error)
    except BrokenPipeError:
        pass
    except BaseException:
        traceback.print_exc()
    _leave(1)


if __name__ == "__main__":
    main()
