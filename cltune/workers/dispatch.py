"""Gets the runs of one round trained and stored."""

import logging
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.job import Job, JobResult
from cltune.engine.keys import Training
from cltune.errors import CltuneError
from cltune.results.records import Place, RunRecord
from cltune.spec import Component, RunSpec, digest
from cltune.store.queries import Store
from cltune.support.files import remove_partials, write_atomically
from cltune.workers.execute import Executor
from cltune.workers.jobs import pack


@dataclass
class Dispatcher:
    store: Store
    executor: Executor
    checkpoints: Checkpoints
    stack: int | None
    markers: Path
    # The checkpoints of failed runs, from which the next start resumes.
    _for_retry: set[str] = field(default_factory=set)
    _seconds_per_run: dict[Component, float] = field(default_factory=dict)
    _start: str = field(default_factory=lambda: uuid.uuid4().hex)
    _queue: dict[str, Job] = field(default_factory=dict)

    @property
    def busy(self) -> set[str]:
        """The runs being trained. Workers take the jobs in their order."""
        return {run.key for job in islice(self._queue.values(), self.executor.width) for run in job.runs}

    def train(
        self,
        runs: Sequence[RunSpec],
        wanted_models: Collection[str],
        timeouts: Mapping[str, float],
        before_storing: Callable[[Job, JobResult], None],
    ) -> Iterator[list[str]]:
        """Yields no keys when it is about to begin, then those of each job's runs once they are stored."""
        device = self.executor.device
        if device == "cpu" and any(run.train.precision == "tf32" for run in runs):
            raise CltuneError('train.precision: "tf32" exists only on CUDA. Use "float32".')
        shutil.rmtree(self.markers, ignore_errors=True)  # those of a start that was killed
        jobs = []
        for limit in dict.fromkeys(timeouts.get(run.key) for run in runs):
            alike = [run for run in runs if timeouts.get(run.key) == limit]
            own = [run for run in alike if run.built_in]
            packed = pack(own, device, self.stack, self.checkpoints, wanted_models) + [
                Job((Training((run,)),), log=self.store.location.log_file(run.key))
                for run in alike
                if not run.built_in
            ]
            jobs += [
                replace(job, timeout=limit, marker=self.markers / job.runs[0].key, start=self._start)
                for job in packed
            ]
        jobs.sort(key=self._expected_seconds, reverse=True)  # so that the workers end a round together
        trainings = [(job, training) for job in jobs for training in job.trainings]
        needed = Counter(name for job, training in trainings for name in _checkpoint_names(job, training))
        # A run that stops early is there to be continued by the next round.
        needed.update(training.stages[-1] for _, training in trainings if training.spec.until)
        needed.update(self._for_retry)
        self.checkpoints.keep_only(needed)
        remove_partials(map(self.store.location.model_file, wanted_models))
        self._queue = {job.runs[0].key: job for job in jobs}
        yield []
        for job, answer in self.executor.map(jobs):
            del self._queue[job.runs[0].key]
            result = JobResult.of(job, answer)
            (self.markers / job.runs[0].key).unlink(missing_ok=True)
            before_storing(job, result)
            self._store(job, result, wanted_models)
            seconds = sum(trace.seconds for record in result.records for trace in record.traces)
            self._seconds_per_run[job.trainings[0].spec.method] = seconds / len(result.records)
            failed = {record.key for record in result.records if record.status == "failed"}
            for training in job.trainings:
                names = _checkpoint_names(job, training)
                if training.runs[0].key in failed:
                    self._for_retry.update(names)
                    continue
                needed.subtract(names)
                for name in names:
                    if not needed[name]:
                        self.checkpoints.remove(name)
            yield [record.key for record in result.records]

    def clean(self) -> None:
        shutil.rmtree(self.markers, ignore_errors=True)
        if self._for_retry:
            self.checkpoints.keep_only(self._for_retry)
        else:
            self.executor.clean(self.checkpoints.folder)
            shutil.rmtree(self.checkpoints.folder, ignore_errors=True)

    def _expected_seconds(self, job: Job) -> float:
        return len(job.trainings) * self._seconds_per_run.get(job.trainings[0].spec.method, 0.0)

    def _store(self, job: Job, result: JobResult, wanted_models: Collection[str]) -> None:
        """Models first: a run that is stored without its model would have to be trained a second time."""
        wanted = [record for record in result.records if record.key in wanted_models]
        try:
            for record in wanted:
                if record.key in result.models:
                    self._keep(record.key, result.models[record.key])
        finally:
            self.store.add_runs(list(_with_classes(job, result.records)), _places(job))
        stored = self.store.matrices(record.key for record in wanted)
        for record in wanted:
            if record.test != stored[record.key]:
                logging.getLogger("cltune").warning(
                    "keep_models: the run %s was stored earlier, and training it again %s.",
                    record.key,
                    "gave other accuracies: see the model's `test_accuracies`"
                    if record.status == "complete"
                    else f"gave no model: it {record.status}",
                )

    def _keep(self, key: str, model: bytes) -> None:
        path = self.store.location.model_file(key)
        try:
            write_atomically(path, model)
        except OSError as error:
            raise CltuneError(f"keep_models: cannot write {path}: {error.strerror}.") from None


def _places(job: Job) -> dict[str, Place]:
    """A stack rounds in its own way, so `rerun` needs to know who was in it."""
    keys = [run.key for run in job.runs] if job.stack > 1 and job.trainings[1:] else []
    name = digest(keys)[:12]
    return {key: (name, at, len(keys), job.stack) for at, key in enumerate(keys)}


def _checkpoint_names(job: Job, training: Training) -> list[str]:
    return [job.checkpoint_name(training, task) for task in range(training.spec.tasks) if job.checkpoints]


def _with_classes(job: Job, records: Sequence[RunRecord]) -> Iterator[RunRecord]:
    """The records, each with the classes of its tasks. For an outside trainer, only [data] can tell them.

    A command that takes no order is also given "natural", so that order says nothing.
    """
    spec = job.runs[0]
    if spec.built_in or not spec.has_data or spec.order == "natural":
        return iter(records)
    classes = make_tasks(load_benchmark(spec.data), spec.split, spec.order).order_names()
    return (replace(record, class_order=classes) for record in records)
