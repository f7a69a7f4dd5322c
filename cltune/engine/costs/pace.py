"""Times a few updates and one evaluation of a job, and extends that to whole runs."""

import copy
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from cltune.data.tasks import Examples, TaskSequence
from cltune.engine.devices import configured
from cltune.engine.evaluate import evaluate
from cltune.engine.fast.stack import leaves
from cltune.engine.fast.stack_rule import capture_for
from cltune.engine.job import Capture, Job
from cltune.engine.keys import Training
from cltune.engine.run import Run
from cltune.engine.runner import warm_up
from cltune.engine.tasks import learn_task
from cltune.errors import CltuneError
from cltune.spec import RunSpec

# Enough updates for a step to be recorded, as it is in a real run.
_FEW = 16
# For a task of one update, above which it gets fewer.
_SLOW_SECONDS, _SLOW_CONVOLUTIONS = 0.5, 0.1


@dataclass(frozen=True)
class Pace:
    """The seconds that one training takes in a job like the one timed, and the bytes of its checkpoint.

    compiling: the seconds that this process took to record and compile its steps.
    """

    first_task: float
    later_tasks: float
    state_bytes: int
    compiling: float


def pace(job: Job, device: str, threads: int, seconds: float) -> Pace:
    """seconds: about how long the longest of its trials may take."""
    spec = job.trainings[0].spec
    with configured(torch.device(device), spec.train.precision, threads):
        warm_up(device)
        whole = Run(job.trainings[0], torch.device(device))
        sequence, heavy = whole.data.sequence, whole.traits.convolutional and device == "cpu"
        capture = capture_for(job, device)
        trial = partial(_trial, replace(job, capture=capture), device, heavy)
        # Some methods begin their real work only in the third task.
        tasks, lengths = min(spec.tasks, 2 if heavy else 3), _batches(spec, sequence)
        # This one also has the libraries set themselves up, so it only says how long the others may be.
        warming, runs = trial(min(tasks, 2), 1)
        few = _FEW if min(warming) * len(runs) < (_SLOW_CONVOLUTIONS if heavy else _SLOW_SECONDS) else 1
        compiling = 0.0
        if capture and device == "cpu":
            few, start = _FEW, time.perf_counter()
            trial(tasks, few)
            compiling = time.perf_counter() - start
        short, _ = trial(tasks, few)
        affordable = seconds / (sum(short) * len(runs) / few)
        many = int(np.clip(affordable, few + max(few, 2), max(2 * _FEW, *lengths)))
        long, runs = trial(tasks, many)
        # Work between tasks, such as EWC's, can drown the time of a few updates.
        while sum(long) < 1.3 * sum(short) and many < max(lengths):
            many = int(min(30 * many, max(lengths)))
            long, runs = trial(tasks, many)
        scoring = _scoring(runs[0], sequence)
    slopes = np.maximum(np.subtract(long, short), 0) / (many - few)
    kinds = np.minimum(np.arange(spec.tasks), tasks - 1)
    training = np.maximum(np.take(long, kinds) + slopes[kinds] * (lengths - many), 0)
    by_task = training + scoring
    size = sum(value.nbytes for value in leaves(runs[0].snapshot()["tensors"]))
    return Pace(float(by_task[0]), float(by_task[1:].sum()), size, compiling)


def peak_gpu_bytes(device: str) -> int:
    return torch.cuda.max_memory_reserved(device) if device.startswith("cuda") else 0


def _batches(spec: RunSpec, sequence: TaskSequence) -> np.ndarray:
    in_an_epoch = np.ceil(np.diff(sequence.train.starts)[: spec.tasks] / spec.train.batch_size)
    return np.full(spec.tasks, spec.train.steps) if spec.train.steps else in_an_epoch * spec.train.epochs


def _trial(job: Job, device: str, heavy: bool, tasks: int, steps: int) -> tuple[list[float], list[Run]]:
    """For each task, one training's seconds with so many updates and next to no evaluation."""

    def shortened(spec: RunSpec) -> RunSpec:
        train = replace(spec.train, steps=steps, lr=1e-6, eval_every=None, warmup=0.0)  # so none diverges
        split = replace(spec.split, per_class=min(spec.split.per_class or 64, 64)) if heavy else spec.split
        return replace(spec, train=train, split=split)

    runs = [Run(Training(tuple(map(shortened, own.runs))), torch.device(device)) for own in job.trainings]
    for run in runs:
        _thin(run, run.data.sequence, 2)
    seconds = []
    for task in range(tasks):
        start = time.perf_counter()
        learn_task(runs, task, job.stack, job.lanes, job.capture or Capture.NEVER)
        seconds.append((time.perf_counter() - start) / len(runs))
        if stopped := next((run for run in runs if run.status != "complete"), None):
            cause = (stopped.error or "it diverged").strip().splitlines()[-1]
            raise CltuneError(f"its first updates failed ({cause})")
    return seconds, runs


def _scoring(run: Run, whole: TaskSequence) -> np.ndarray:
    """For each task the seconds of its evaluations, from one evaluation on a sample."""
    seconds, counts, last = [], [], run.state.task.index
    for most in (2, 48 if run.traits.convolutional and run.device.type == "cpu" else 2000):
        _thin(run, whole, most)
        start = time.perf_counter()
        evaluate([run], [run.state])
        seconds.append(time.perf_counter() - start)
        counts.append(run.data.sequence.validation.starts[last + 1] + run.data.sequence.test.starts[last + 1])
    tasks = np.arange(run.spec.tasks)
    each = max(seconds[1] - seconds[0], 0) / max(counts[1] - counts[0], 1)
    # To infer the task, every task's network scores every example.
    each_by_task = each * ((tasks + 1) / (last + 1) if run.infers_task else 1)
    validation, test = (np.take(part.starts, tasks + 1) for part in (whole.validation, whole.test))
    models = np.where(tasks, len(run.scored), 1)
    during = _batches(run.spec, whole) / (run.spec.train.eval_every or np.inf)
    unscored = np.where(tasks, None not in run.scored, 0)  # the raw weights are checked even so
    return each_by_task * ((validation + test) * models * (1 + during) + validation * unscored)


def _thin(run: Run, whole: TaskSequence, most: int) -> None:
    """Leaves a run at most so many validation and test examples of each task."""

    def thinned(examples: Examples) -> Examples:
        parts = [examples.rows(task, task)[:most] for task in range(len(examples.starts) - 1)]
        rows, starts = np.concatenate(parts), tuple(np.cumsum([0, *map(len, parts)]).tolist())
        return Examples(examples.index[rows], examples.label[rows], examples.task[rows], starts)

    run.data = copy.copy(run.data)  # other runs share the original
    run.data.sequence = replace(
        run.data.sequence, validation=thinned(whole.validation), test=thinned(whole.test)
    )
