"""What is stored about a study and its trials."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TrialRow:
    """values: of every key that any arm searches. cells: for each run [key, seed, order, FWT reference]."""

    arm: str
    number: int
    stage: str
    values: dict[str, Any]
    benchmark: str
    fingerprint: str
    task_identity: bool | None
    reused: int
    cells: list[list[Any]]
    chance: float = 0.0


@dataclass(frozen=True)
class StudyRow:
    """arms: each an `ArmInfo` as a dictionary. finished: every search has come to its end.
    corrections: `spec.CORRECTIONS` when it was run. It goes on showing the runs that later ones replaced.
    imported: for a study from a table, what was made of that table, in sentences.
    """

    name: str
    revision: int
    source: str
    overrides: list[str]
    arms: list[dict[str, Any]]
    finished: bool = False
    corrections: int = 0
    verdict: dict[str, Any] | None = None
    imported: list[str] | None = None
    labels: dict[str, str] | None = None
