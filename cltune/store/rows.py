"""What is stored about a study and its trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cltune.plugins.inputs import Reads
from cltune.plugins.plugin import Plugin
from cltune.results.plans import VerdictPlan
from cltune.results.stages import DRAWN


@dataclass(frozen=True)
class TrialRow:
    """One configuration of an arm, with its runs.

    values: of every key that any arm searches. cells: for each run [key, seed, order, FWT reference].
    parts: of the benchmark, in words. chosen: it is its arm's winner on that benchmark.
    A row with a negative number holds a round's interim runs, which a search needs and no table shows.
    """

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
    parts: dict[str, str] | None = None
    chosen: bool = False

    @property
    def keys(self) -> list[str]:
        return [key for run, _, _, scratch in self.cells for key in (run, scratch) if key]

    def rekeyed(self, keys: Mapping[str, str]) -> "TrialRow":
        """The same with some of its runs under other keys."""
        cells = [[keys.get(run, run), *draw, keys.get(fwt, fwt)] for run, *draw, fwt in self.cells]
        return replace(self, cells=cells)


def settled(trials: Sequence[TrialRow]) -> list[TrialRow]:
    """The trials with each arm's draws sorted into those of its winner and those of rivals.

    The lead can change hands, so only the winner is stored. Where it is not, as in a table, the draws tell.
    """
    winning = {(row.arm, row.benchmark): row.values for row in trials if row.stage == "verdict"}
    winning |= {(row.arm, row.benchmark): row.values for row in trials if row.chosen}
    searched = {(row.arm, row.benchmark) for row in trials if row.stage == "search"}
    found = []
    for row in trials:
        if (place := (row.arm, row.benchmark)) in searched and place in winning:
            wins = row.values == winning[place]
            if row.stage in DRAWN:
                row = replace(row, stage="verdict" if wins else "rival")
            elif row.stage == "search":
                row = replace(row, chosen=wins)
        found.append(row)
    return found


def optuna_name(study: str, arm: str, earlier_revision: int | None = None) -> str:
    return f"{study}/{arm}" + (f" (revision {earlier_revision})" if earlier_revision else "")


@dataclass(frozen=True)
class Origin:
    """What a revision was run from.

    file: the study file's name. folder: where its paths start, and from_storage: the way there, in case
    the two have moved together. code: by the name that the file gives it. libraries: their versions.
    reads: the files that the code has read by itself.
    """

    file: str
    folder: str
    from_storage: str
    code: dict[str, Plugin]
    libraries: dict[str, str]
    begun: str
    reads: tuple[Reads, ...] = ()


@dataclass(frozen=True)
class StudyRow:
    """One revision of a study.

    arms: each an `ArmInfo` as a dictionary. finished: every search has come to its end.
    corrections: `spec.CORRECTIONS` when it was run.
    imported: for a study from a table, what was made of that table, in sentences.
    origin: None for such a study, and before format 3. looks: as in `StudyResults`.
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
    origin: Origin | None = None
    looks: list[int] | None = None
    robustness: dict[str, Any] | None = None

    @property
    def code(self) -> dict[str, Plugin]:
        return self.origin.code if self.origin else {}

    def extends(self, earlier: "StudyRow") -> bool:
        """With the same tuning, it would keep every draw of the earlier one."""
        if (self.robustness or {}).get("draws", 0) < (earlier.robustness or {}).get("draws", 0):
            return False
        if not earlier.verdict:
            return True
        return bool(
            self.verdict and VerdictPlan.stored(self.verdict).extends(VerdictPlan.stored(earlier.verdict))
        )
