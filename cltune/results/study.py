"""A study as the analysis sees it: what was asked for, and one table of runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cltune.results.conditions import contender_of, is_budget
from cltune.results.plans import VerdictPlan
from cltune.results.records import RunRecord
from cltune.results.scores import COLUMNS, is_objective
from cltune.spec import is_built_in

if TYPE_CHECKING:
    import pandas as pd

# The columns of `StudyResults.runs` that hold scores and costs.
NUMBERS = (*COLUMNS, "cost_seconds", "cost_steps")
# The samplers that take their configurations from a grid.
GRIDDED = ("grid", "race")
# Those that choose each configuration whatever the earlier ones scored.
INDEPENDENT = (*GRIDDED, "random", "qmc")
# The column of a CSV export, and the attribute of a DataFrame, that describes the arms for an import.
ABOUT = "about_arm"
# The column of an export that marks the runs of each arm's chosen setting.
CHOSEN = "chosen"
# The defaults of settings that storages before format 5 have as None, or not at all.
LATE_DEFAULTS = {
    "data.disjoint": 0.5,
    "data.imbalance": 1,
    "data.flip": True,
    "train.head": "full",
    "train.nesterov": False,
    "train.schedule": "constant",
    "train.warmup": 0,
    "train.eval_ahead": False,
    "train.ema_limit": True,
    "method.memory": "reservoir",
    "method.updates": 1,
    "method.guided": "decoder",
    "method.scaled": False,
    "method.residual": False,
    "method.task_from": "entropy",
}
# The benchmark of runs from outside that name none.
UNNAMED_BENCHMARK = "your own benchmark"
# Among a study's overrides, `--unset KEY` is this and the key.
UNSET = "!"


def override_flags(overrides: Iterable[str]) -> list[str]:
    """The overrides as they were typed."""
    pairs = (("--unset", one[1:]) if one.startswith(UNSET) else ("--set", one) for one in overrides)
    return [word for pair in pairs for word in pair]


@dataclass(frozen=True)
class ArmInfo:
    """An arm as it is stored: all that the analysis knows of it but its runs.

    settings: its resolved settings by dotted key, with each searched key at its default: the value
        in the file if there is one, or else the method's, or else None. A built-in one has "method.name",
        "weighting.name", "train.ema" and "lambda.TERM" for each term of a method with several.
    space: by searched key, a list of values or a range {"low", "high", "log", "integer"}.
    sampler: as `search.sampler` names it; "Optuna" if an imported study does not say.
    protocol: "whole", "first-k", "transfer" or "per-task".
    objectives: names from `RunRecord.scores`, without `val_`. The first one picks the winner.
    optuna_study: the name of its Optuna study.
    condition: see `conditions.Condition`. `name` includes it, and so is no other arm's.
    budgets: the keys that its study declares to be budgets.
    infers_task: it has a network for each task, and is not told which to ask.
    chosen: by key, the values that cltune chose for it in place of the usual default.
    """

    name: str
    settings: dict[str, Any]
    space: dict[str, Any]
    sampler: str = "grid"
    protocol: str = "whole"
    objectives: tuple[str, ...] = ("faa",)
    optuna_study: str = ""
    condition: dict[str, Any] = field(default_factory=dict)
    budgets: tuple[str, ...] = ()
    infers_task: bool = False
    chosen: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def contender(self) -> str:
        """Its name in the study file, and in the `arm` column."""
        return contender_of(self.name, self.condition)

    @property
    def gridded(self) -> bool:
        return self.sampler in GRIDDED

    @property
    def sequential(self) -> bool:
        """Whether its trials depend on the results of earlier ones."""
        return self.sampler not in INDEPENDENT

    @property
    def built_in(self) -> bool:
        return is_built_in(self.settings)

    @property
    def own_columns(self) -> list[str]:
        """The scores that it has beyond `NUMBERS`."""
        return list(filter(is_objective, self.objectives))

    @property
    def final_score(self) -> str:
        """The score that each of its finished runs has."""
        return next(iter(self.own_columns), "faa")

    def is_budget(self, key: str) -> bool:
        return is_budget(key, self.budgets)


@dataclass(frozen=True)
class StudyResults:
    """A study at one moment, finished or not.

    `runs` has one row for each run of each trial, with these columns:

    arm, trial    the trial's number within the arm and condition; a trial is one configuration
    condition, condition.AXIS   only in a study with conditions: the whole in words, and each axis's level
    stage         see `stages.Label`
    KEY...        one for each key that any arm searches, holding the run's value (also where the arm
                  does not search it), or NaN where the arm has no such key. Lists are JSON text.
    seed, order   an integer, and text: "0", "natural" or "[3, 1, ...]"
    status        "complete", "diverged" (scored at chance), "failed" or "pending" (scores are NaN)
    benchmark     words for the data, scenario and tasks. Runs compare only within one benchmark.
    task_identity whether the task was given at test time; None if a run from outside does not say
    faa, aaa, wca, bwt, forgetting, step_wca, stability_gap; each also with `val_`; fwt
                  in percent, NaN where not measured
    seconds, steps            what the run costs on its own
    cost_seconds, cost_steps  what it added to its arm, leaving out the tasks that it took over from a
                  checkpoint of an earlier trial under "first-k" and "per-task". Their sum over an
                  arm's rows, the fresh stages aside, is the arm's total cost.
    run           the key for `records`

    records: fetches whole records by key, leaving out pending ones. They are large: ask for few.
    source: the study file's text. overrides: its `--set` arguments. storage: has no password.
    environments: the distinct `RunRecord.environment`s. fingerprints: of the data, by benchmark.
    warnings: why these may not be the numbers that the reader expects.
    libraries: their versions, when the revision was first run.
    finished: nothing more is to be trained. chance: the final accuracy of guessing, by benchmark.
    imported: None unless it came from a table; then what was made of that table, in sentences.
    winners: by arm, the trials that the study chose. An arm has none before its tuning ends, or from a table.
    with_gaps: the arms from a table, whose missing runs are accidents and mark no setting as dropped.
    benchmarks: by the words for each, its parts.
    looks: the other numbers of these draws at which the verdicts have been seen.
    labels: by arm, searched key, or axis or level of a condition, another name to show.
    """

    name: str
    arms: tuple[ArmInfo, ...]
    runs: "pd.DataFrame"
    records: Callable[[Sequence[str]], dict[str, RunRecord]]
    source: str = ""
    overrides: tuple[str, ...] = ()
    storage: str = ""
    revision: int = 1
    environments: tuple[dict[str, Any], ...] = ()
    fingerprints: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    verdict: VerdictPlan | None = None
    finished: bool = True
    chance: dict[str, float] = field(default_factory=dict)
    imported: tuple[str, ...] | None = None
    labels: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    winners: dict[str, list[int]] = field(default_factory=dict)
    looks: tuple[int, ...] = ()
    with_gaps: frozenset[str] = frozenset()
    benchmarks: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def has_conditions(self) -> bool:
        return any(arm.condition for arm in self.arms)

    @property
    def margin(self) -> float:
        return (self.verdict or VerdictPlan()).margin
