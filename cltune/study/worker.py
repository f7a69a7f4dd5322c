"""A worker process: reads jobs from its standard input and writes back results. It ends with that input."""

import logging
import os
import pickle
import queue
import sys
import threading
import traceback
from typing import IO, Any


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
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a plug-in prints must stay out of the results
    sys.stdout = sys.stderr
    logging.basicConfig(format="%(message)s")
    jobs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    from cltune.engine.runner import run_job

    while True:
        try:
            answer: Any = run_job(*pickle.loads(jobs.get()))
        except Exception:
            answer = traceback.format_exc()
        try:
            send(results, answer)
        except OSError:
            os._exit(0)


if __name__ == "__main__":
    main()
