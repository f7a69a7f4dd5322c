"""A configuration and its runs, as a search hands it to the coordinator."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cltune.results.ranking import best_first, ranking_value
from cltune.results.records import Outcome
from cltune.results.scores import validation_column
from cltune.results.stages import PARTIAL, Label
from cltune.spec import RunSpec


@dataclass(eq=False)
class Trial:
    """One configuration with its runs.

    stage: None for an interim step, whose runs are stored but belong to no trial of the study.
    reused: how many leading tasks it takes over from an earlier trial of its arm.
    dropped: a race gave it only some of the seeds and orders. skipped: places of runs that do not count.
    part_of: the trial of which this is an interim step, such as a heat or the first tasks.

    The coordinator fills in the rest: its number, each run's reference for FWT, and the outcomes.
    """

    stage: Label | None
    params: dict[str, Any]
    runs: list[RunSpec]
    reused: int = 0
    dropped: bool = False
    skipped: frozenset[int] = frozenset()
    part_of: "Trial | None" = None
    number: int = -1
    references: list[RunSpec] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def is_result(self) -> bool:
        """It covers the whole sequence on the arm's own data, and is no mere step towards a choice."""
        return self.stage not in (None, *PARTIAL)

    @property
    def counted(self) -> list[Outcome]:
        return [outcome for at, outcome in enumerate(self.outcomes) if at not in self.skipped]

    @property
    def failed(self) -> bool:
        return any(outcome.status == "failed" for outcome in self.counted)

    @property
    def diverged(self) -> bool:
        return any(outcome.status == "diverged" for outcome in self.outcomes)

    def value(self, objective: str) -> float:
        """What it is ranked by, from validation data. NaN if a run failed."""
        column = validation_column(objective)
        return ranking_value(column, ((run.status, run.for_choosing(column)) for run in self.counted))


Result = TypeVar("Result")
# Yields trials, and is resumed when all their runs have finished.
Rounds = Generator[list[Trial], None, Result]
# Is told an arm's winner.
Choose = Callable[[Trial], None]


def best_of(trials: Sequence[Trial], objective: str) -> Trial | None:
    """The earliest of the best. None if all failed."""
    values = {trial: trial.value(objective) for trial in trials if not trial.failed}
    return next(iter(best_first(objective, values)), None)
