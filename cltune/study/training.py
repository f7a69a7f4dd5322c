"""Gets the runs of one round trained and stored."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from cltune.engine.checkpoints import Checkpoints
from cltune.engine.runner import Job, JobResult
from cltune.errors import CltuneError
from cltune.files import write_atomically
from cltune.records import RunRecord
from cltune.spec import RunSpec, order_text
from cltune.store.queries import Store
from cltune.study.execute import Executor
from cltune.study.jobs import pack


@dataclass(frozen=True)
class Trainer:
    store: Store
    executor: Executor
    checkpoints: Checkpoints
    stack: int | None

    def train(self, runs: Sequence[RunSpec], wanted_models: Collection[str]) -> Iterator[list[str]]:
        """Yields the keys of each job's runs once they are stored."""
        device = self.executor.device
        if device == "cpu" and any(run.train.precision == "tf32" for run in runs):
            raise CltuneError('train.precision: "tf32" exists only on CUDA. Use "float32".')
        jobs = pack(runs, device, self.stack, self.checkpoints, wanted_models)
        needed = Counter(name for job in jobs for name in _checkpoint_names(job))
        # A run that stops early is there to be continued by the next round.
        needed.update(
            training.stages[-1] for job in jobs for training in job.trainings if training.spec.until
        )
        for path in self.checkpoints.folder.glob("*"):
            if path.stem not in needed:
                with contextlib.suppress(OSError):
                    path.unlink()
        for job, answer in self.executor.map(jobs):
            result = _all_failed(job, answer) if isinstance(answer, str) else answer
            self.store.add_runs(result.records)
            for key in result.models.keys() & wanted_models:
                self._keep(key, result.models[key])
            if all(record.status != "failed" for record in result.records):  # a retry resumes from them
                for name in _checkpoint_names(job):
                    needed[name] -= 1
                    if not needed[name]:
                        self.checkpoints.remove(name)
            yield [record.key for record in result.records]

    def clean(self) -> None:
        self.executor.clean(self.checkpoints.folder)
        shutil.rmtree(self.checkpoints.folder, ignore_errors=True)

    def _keep(self, key: str, model: bytes) -> None:
        path = self.store.location.model_file(key)
        try:
            write_atomically(path, model)
        except OSError as error:
            raise CltuneError(f"keep_models: cannot write {path}: {error.strerror}.") from None


def _checkpoint_names(job: Job) -> set[str]:
    return {
        job.checkpoint_name(training, task)
        for training in job.trainings
        for task in range(training.spec.tasks)
    }


def _all_failed(job: Job, error: str) -> JobResult:
    records = [
        RunRecord(
            key=run.key,
            status="failed",
            settings=run.settings(),
            seed=run.seed,
            order=order_text(run.order),
            class_order=[],
            task_identity=run.split.scenario == "task",
            fingerprint=run.fingerprint,
            validation=[],
            test=[],
            traces=[],
            environment={},
            error=error,
        )
        for training in job.trainings
        for run in training.runs
    ]
    return JobResult(records, {})
