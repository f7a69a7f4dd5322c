"""What a finished run leaves behind. Plain data, which the trainer writes and the analysis reads."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from cltune.errors import OptionError
from cltune.registry import import_attribute
from cltune.results.scores import FOOTPRINT, SCORES, TASK_GIVEN
from cltune.spec import RunSpec, order_text

Status = Literal["complete", "diverged", "failed"]
# A name for a job, the run's position among its runs, their number, and the most that it stacked.
Place = tuple[str, int, int, int]


@dataclass
class TaskTrace:
    """How one task's training went. Tasks after a divergence have no trace.

    step: updates done within the task at the end of each stretch, of which a phase has at most 25.
    losses, weights: by term, the mean over each stretch; None where not finite.
    eval_step, eval_validation, eval_test: with `train.eval_every`, the accuracy on every task
        seen so far, the current one included, after that many updates within the task.
    notes: what the method logged. Hypernets give "embedding" (the task's, once trained);
        the H-embedding also "h_scores" and "target_distances", one for each earlier task.
    """

    steps: int = 0
    seconds: float = 0.0
    step: list[int] = field(default_factory=list)
    losses: dict[str, list[float | None]] = field(default_factory=dict)
    weights: dict[str, list[float | None]] = field(default_factory=dict)
    eval_step: list[int] = field(default_factory=list)
    eval_validation: list[list[float]] = field(default_factory=list)
    eval_test: list[list[float]] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass
class RunRecord:
    """One configuration, trained with one seed and one order.

    settings: every resolved setting, by dotted key.
    class_order: the class names of each task.
    validation, test: row t holds the percent accuracy on tasks 0..t after task t. From the task in
        which a run diverged, they hold chance. A failed run has no rows.
    environment: device, threads, stack size, kernels, versions, and `spec.CORRECTIONS` at the time.
    error: the traceback of a failed run.
    reported: scores and costs that do not follow from the matrices and traces.
    """

    key: str
    status: Status
    settings: dict[str, Any]
    seed: int
    order: str
    task_identity: bool
    fingerprint: str
    class_order: list[list[str]] = field(default_factory=list)
    validation: list[list[float]] = field(default_factory=list)
    test: list[list[float]] = field(default_factory=list)
    traces: list[TaskTrace] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    reported: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: RunSpec, status: Status, **results: Any) -> "RunRecord":
        draw, told = (spec.seed, order_text(spec.order)), spec.split.scenario == "task"
        return cls(spec.key, status, spec.settings(), *draw, told, spec.fingerprint, **results)

    def scores(self) -> dict[str, float]:
        """Test scores by name, validation scores under `val_`, and the cost; none for a failed run."""
        if self.status == "failed":
            return {}
        scores = dict(self.reported)
        if self.traces:
            scores["seconds"] = sum(trace.seconds for trace in self.traces)
            scores["steps"] = float(sum(trace.steps for trace in self.traces))
        for prefix, matrix, during in (
            ("val_", self.validation, [trace.eval_validation for trace in self.traces]),
            ("", self.test, [trace.eval_test for trace in self.traces]),
        ):
            evaluated = self.settings.get("train.eval_every") and len(matrix) > 1
            for name, score in SCORES.items():
                if matrix and score.function and (evaluated or not score.per_step):
                    given = (matrix, during) if score.per_step else (matrix,)
                    scores[prefix + name] = import_attribute(score.function)(*given)
        return scores


@dataclass(frozen=True)
class Outcome:
    """The small part of a record, which searches and tables need.

    curve: the mean validation accuracy after each task. costs: the seconds and steps of each task.
    job: for a run that was stacked, what it takes to stack it the same way again.
    """

    status: Status
    scores: dict[str, float]
    curve: list[float]
    costs: list[tuple[float, int]]
    environment: dict[str, Any]
    job: Place | None = None

    @classmethod
    def of(cls, record: RunRecord, job: Place | None = None) -> "Outcome":
        scores = {name: value for name, value in record.scores().items() if not math.isnan(value)}
        curve = [sum(row) / len(row) for row in record.validation]
        costs = [(trace.seconds, trace.steps) for trace in record.traces]
        if scores and not costs:
            costs = [(scores.get("seconds", 0.0), int(scores.get("steps", 0)))]
        return cls(record.status, scores, curve, costs, record.environment, job)

    def for_choosing(self, column: str) -> float:
        """A validation score, or the test score of a run that has no validation data."""
        optional = (*FOOTPRINT, TASK_GIVEN)
        column = column if "val_faa" in self.scores else column.removeprefix("val_")
        if (
            column.removeprefix("val_") in optional
            and column not in self.scores
            and self.status == "complete"
        ):
            # Ranking it last would choose among the other settings without a word.
            raise OptionError(
                "search.objective",
                f"a run has no {column}: its trainer gave none, or an older cltune stored it. "
                "Choose another objective, or train older runs again in a new storage.",
            )
        return self.scores.get(column, math.nan)
