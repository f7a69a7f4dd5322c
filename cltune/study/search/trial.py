"""A configuration and its runs, as a search hands it to the coordinator."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, TypeVar

from cltune.records import FLATTERED_BY_DIVERGENCE, MINIMISED, Outcome
from cltune.spec import RunSpec

# As in `StudyResults`. A "probe" is a step on the way, whose runs are stored but belong to no trial.
Stage = Literal["search", "pruned", "tuning", "final", "confirm", "probe"]


@dataclass(eq=False)
class Trial:
    """reused: how many leading tasks it takes over from an earlier trial of its arm.

    The coordinator fills in the rest: its number, each run's reference for FWT, and the outcomes.
    """

    stage: Stage
    params: dict[str, Any]
    runs: list[RunSpec]
    reused: int = 0
    number: int = -1
    references: list[RunSpec] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def is_result(self) -> bool:
        """It covers the whole sequence on the arm's own data, and is no mere step towards a choice."""
        return self.stage in ("search", "final", "confirm")

    @property
    def failed(self) -> bool:
        return any(outcome.status == "failed" for outcome in self.outcomes)

    def value(self, objective: str) -> float:
        """The mean over its runs, on validation data. NaN if a run failed."""
        name = objective if objective in ("seconds", "steps") else f"val_{objective}"
        return fmean(outcome.scores.get(name, math.nan) for outcome in self.outcomes)


Result = TypeVar("Result")
# Yields trials, and is resumed when all their runs have finished.
Rounds = Generator[list[Trial], None, Result]


def best_of(trials: Sequence[Trial], objective: str) -> Trial | None:
    """The earliest of the best. None if all failed."""
    sign = 1 if objective in MINIMISED else -1

    def rank(trial: Trial) -> tuple[bool, float]:
        diverged = any(outcome.status == "diverged" for outcome in trial.outcomes)
        return diverged and objective in FLATTERED_BY_DIVERGENCE, sign * trial.value(objective)

    return min((trial for trial in trials if not trial.failed), key=rank, default=None)
