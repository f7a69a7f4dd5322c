"""The time, memory and disk that a study will take."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np
import psutil

from cltune.config.arm import Arm
from cltune.data.resident import load_benchmark
from cltune.engine.costs.pace import pace, peak_gpu_bytes
from cltune.engine.fast.traits import traits_of
from cltune.engine.job import Job
from cltune.errors import CltuneError
from cltune.spec import RunSpec
from cltune.store.queries import Store
from cltune.study.extent import Span
from cltune.study.plan import ArmPlan
from cltune.workers.execute import threads_for
from cltune.workers.jobs import pack

_TRIAL_SECONDS, _SAMPLE_SECONDS = 12, 0.02
# From the built-in study: the database's bytes for one task of a run, and the time to store a run.
_BYTES_FOR_A_TASK, _SECONDS_TO_STORE = 2000, 0.008


@dataclass
class Forecast:
    """Each array has the least and the most. untimed: by arm, why it is left out."""

    seconds: np.ndarray = field(default_factory=lambda: np.zeros(2))
    disk_bytes: np.ndarray = field(default_factory=lambda: np.zeros(2))
    memory_bytes: int = 0
    gpu_bytes: int = 0
    untimed: dict[str, str] = field(default_factory=dict)


def forecast(
    arms: Sequence[Arm],
    spans: Mapping[str, Mapping[str, Span]],
    plans: Mapping[str, ArmPlan],
    store: Store | None,
    device: str,
    workers: int,
) -> Forecast:
    """For the runs of each arm's stages, less the stored ones of its tuning."""
    found, compiling = Forecast(), 0.0
    starting = time.time() - psutil.Process().create_time()
    families: dict[object, list[Arm]] = {}
    for arm in arms:  # those that differ only in their average are trained as one
        families.setdefault(tuple(_without_average(point.spec).key for point in arm.grid), []).append(arm)
    checkpoints, jobs_at_once, resident = 0, 1, [psutil.Process().memory_info().rss]
    for family in families.values():
        first, plan = family[0], plans[family[0].name]
        counts = [np.array(list(spans[arm.name].values()), float) for arm in family]
        for arm, own in zip(family, counts, strict=True):
            own[0] = (own[0] - len(plans[arm.name].stored)).clip(0)
        try:
            if first.default.built_in:
                jobs = _tuning_jobs(family, device)
                threads, seconds = _threads(first.default, workers), _TRIAL_SECONDS / max(len(families), 8)
                with _sampling_memory(resident):
                    timed = pace(jobs[0], device, threads, seconds)
                first_task, rest, size = timed.first_task, timed.later_tasks, timed.state_bytes
                checkpoints = max(checkpoints, size * len(jobs[0].trainings))
                jobs_at_once += len(jobs)
                compiling += timed.compiling
            else:
                first_task, rest, size, jobs_at_once = 0.0, _stored_seconds(plan, store), 0, workers
        except CltuneError as error:
            found.untimed |= dict.fromkeys((arm.name for arm in family), str(error))
            continue
        tuning = np.max([own[0] for own in counts], axis=0)
        fresh = np.max([own[1:].sum(axis=0) for own in counts], axis=0)
        # The λ values of one seed and order share a first task.
        sharing = len(first.grid) / len({_without_average(p.spec).stopped_after(1).key for p in first.grid})
        found.seconds += tuning * (first_task / sharing + rest) + fresh * (first_task + rest)
        runs = np.sum([own.sum(axis=0) for own in counts], axis=0)
        found.seconds += runs * _SECONDS_TO_STORE
        found.disk_bytes += runs * (
            _BYTES_FOR_A_TASK * (first.default.split.tasks or 1) + size * first.keep_models
        )
    busy = min(workers, jobs_at_once)
    found.seconds = found.seconds / busy + starting * (1 + (workers > 1)) + compiling
    found.disk_bytes += checkpoints * busy
    found.memory_bytes = max(resident) * (busy + (workers > 1))
    found.gpu_bytes = peak_gpu_bytes(device)
    return found


@contextmanager
def _sampling_memory(resident: list[int]) -> Iterator[None]:
    """psutil knows a process's peak only on Windows, and what is left after training can be a third less."""
    process, done = psutil.Process(), threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            resident.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _without_average(spec: RunSpec) -> RunSpec:
    return replace(spec, train=replace(spec.train, ema=None)) if spec.built_in else spec


def _threads(spec: RunSpec, workers: int) -> int:
    return 1 if traits_of(spec.model, load_benchmark(spec.data).input_shape).small else threads_for(workers)


def _tuning_jobs(family: list[Arm], device: str) -> list[Job]:
    frozen = load_benchmark(family[0].default.data).frozen
    if frozen and not frozen.is_stored:
        raise CltuneError("its data has not yet been passed through data.features, which the first run does")
    runs = [
        replace(point.spec, seed=seed, order=order)
        for arm in family
        for seed, order in arm.repeats.draws[:64]
        for point in arm.grid[:64]
    ]
    return pack(runs, device)


def _stored_seconds(plan: ArmPlan, store: Store | None) -> float:
    if not (store and plan.stored):
        raise CltuneError("it has an outside trainer, and no stored run of it to go by")
    return fmean(sum(seconds for seconds, _ in own.costs) for own in store.outcomes(plan.stored).values())
