"""One worker process, as seen from the process that started it."""

import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import IO

from cltune.engine.job import Job, JobResult
from cltune.outside.calling import ending, with_output
from cltune.support.notices import notice
from cltune.workers.device_faults import UnusableDevice, spoils_its_process
from cltune.workers.worker import APART, BEGUN, end_descendants, send

_ATTEMPTS = 4
_LOOK_EVERY = 0.2
# A job's results, or the text of the error that kept it from giving any.
Answer = JobResult | str


def needs_a_process(job: Job, device: str) -> bool:
    """Whether it needs one that can be ended: for a time limit, an outside trainer, or a GPU's errors."""
    return bool(job.timeout) or not job.runs[0].built_in or device != "cpu"


class Worker:
    """A plain subprocess, since pools such as pebble's build on multiprocessing.

    Its `spawn` runs the user's script again, and its `fork` hangs once torch has used threads.
    Its workers also outlive a killed study.
    """

    def __init__(self, device: str, threads: int) -> None:
        self.device, self._threads = device, threads
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = False

    def run(self, job: Job) -> Answer:
        for _ in range(_ATTEMPTS):
            process = self._process = self._process or self._start()
            try:
                return self._looked_over(job, self._exchange(process, job))
            except TimeoutError:
                self.stop()
                return self._timed_out(job)
            except (EOFError, OSError):
                self.stop()
            if not job.runs[0].built_in:  # its crash is the trainer's own, and would only be repeated
                return _with_log(job, f"The trainer's process {ending(process.returncode)}.")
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
            _kill(process)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            _kill(process)
            with contextlib.suppress(OSError):
                assert process.stdin
                process.stdin.close()
            process.wait()

    def _exchange(self, process: "subprocess.Popen[bytes]", job: Job) -> Answer | UnusableDevice:
        if self._retired:
            raise EOFError
        assert process.stdin
        send(process.stdin, (job, self.device, self._threads))
        deadline, gone = math.inf, False
        while time.monotonic() < deadline:
            try:
                sent = self._messages.get(timeout=_LOOK_EVERY)
            except queue.Empty:
                # A child that it forked may hold the pipe open after it has died.
                sent, gone = (None if gone else b""), process.poll() is not None
            if sent is None:
                raise EOFError
            if sent and (message := pickle.loads(sent)) is not BEGUN:
                return message
            if sent and job.timeout:
                deadline = time.monotonic() + job.timeout * len(job.trainings)
        raise TimeoutError

    def _looked_over(self, job: Job, answer: Answer | UnusableDevice) -> Answer:
        if isinstance(answer, UnusableDevice):
            self.stop()
            raise answer
        if not spoils_its_process(answer):
            return answer
        self.stop()
        return answer if len(job.trainings) == 1 else self._each_alone(job, "met a CUDA error")

    def _timed_out(self, job: Job) -> Answer:
        if len(job.trainings) == 1:
            cause = (
                f"TimeoutError: the run took longer than timeout = {job.timeout:g} seconds, and was ended."
            )
            return _with_log(job, cause)
        return self._each_alone(job, "passed their timeout")

    def _each_alone(self, job: Job, fault: str) -> Answer:
        """So that only the run that caused it is lost."""
        notice(f"{len(job.trainings)} runs that were trained together {fault}. Each is tried alone.")
        singles = [
            replace(job, trainings=(training,), stack=1, checkpoints=None) for training in job.trainings
        ]
        results = [JobResult.of(single, self.run(single)) for single in singles]
        models = {key: model for result in results for key, model in result.models.items()}
        return JobResult([record for result in results for record in result.records], models)

    def _start(self) -> "subprocess.Popen[bytes]":
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self._threads))
        paths = {
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(path or str(Path.cwd()) for path in sys.path),
            "CLTUNE_PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cltune.workers.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | threads | paths,
            **APART,
        )
        self._messages: queue.Queue[bytes | None] = queue.Queue()
        threading.Thread(target=_read, args=(process.stdout, self._messages), daemon=True).start()
        return process


def _with_log(job: Job, cause: str) -> str:
    return with_output(job.log, cause) if job.log else cause


def _read(pipe: IO[bytes], messages: "queue.Queue[bytes | None]") -> None:
    with pipe, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(None)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """With all that it has started. Its group still holds those whose parent has died."""
    if process.poll() is None:
        end_descendants(process.pid)
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
