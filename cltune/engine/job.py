"""What a worker is given, and what it gives back. An outside trainer's worker needs no torch."""

from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.engine.keys import Training
from cltune.plugins.opened import Opened
from cltune.results.records import RunRecord
from cltune.spec import RunSpec, digest

if TYPE_CHECKING:
    from cltune.engine.checkpoints import Checkpoints


class Capture(IntEnum):
    """What becomes of an update that can be recorded. Only a CPU's recording is ever compiled."""

    NEVER = 0
    RECORDED = 1
    COMPILED = 2


@dataclass(frozen=True)
class Job:
    """Trainings for one worker, all in one precision, of which up to `stack` go through a phase as one.

    lanes: how many such stacks a GPU works on at once. It changes no result.
    capture: None leaves it to a rule.
    timeout: the seconds for each training. log: takes an outside trainer's output.
    marker: a file that lists the job's runs for as long as they are being trained.
    start: tells one start of a study from the next, as a worker may outlive it.
    """

    trainings: tuple[Training, ...]
    stack: int = 1
    checkpoints: "Checkpoints | None" = None
    keep_models: bool = False
    capture: Capture | None = None
    isolated: bool = False
    timeout: float | None = None
    log: Path | None = None
    marker: Path | None = None
    lanes: int = 1
    start: str = ""

    @property
    def runs(self) -> list[RunSpec]:
        return [run for training in self.trainings for run in training.runs]

    def checkpoint_name(self, training: Training, task: int) -> str:
        """The name of the state after a task. A first task is its stack's own, so that rounding repeats."""
        key = training.stages[task]
        if task or self.stack == 1 or (self.checkpoints and key in self.checkpoints.shared):
            return key
        return digest([key, [other.spec.key for other in self.trainings]])

    def tasks_saved(self) -> int:
        """How far its trainings have come in all, by their checkpoints."""
        saved = self.checkpoints
        return sum(
            max(
                (task + 1 for task in range(own.spec.tasks) if saved.has(self.checkpoint_name(own, task))),
                default=0,
            )
            for own in self.trainings
            if saved
        )


@dataclass(frozen=True)
class JobResult:
    """opened: by the `code` of its runs, the files that this has opened."""

    records: list[RunRecord]
    models: dict[str, bytes]
    opened: dict[str, Opened] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, answer: "JobResult | str") -> "JobResult":
        """A job's results, or failed records from the text of the error that kept it from giving any."""
        if not isinstance(answer, str):
            return answer
        return cls([RunRecord.of(run, "failed", error=answer) for run in job.runs], {})
