"""A study as the analysis sees it: what was asked for, and one table of runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import TYPE_CHECKING, Annotated, Any

from cltune.errors import OptionError, suggest
from cltune.options import Positive, Rule
from cltune.results.conditions import contender_of
from cltune.results.records import RunRecord
from cltune.results.scores import COLUMNS

if TYPE_CHECKING:
    import pandas as pd

# The columns of `StudyResults.runs` that hold scores and costs.
NUMBERS = (*COLUMNS, "cost_seconds", "cost_steps")
# The samplers that take their configurations from a grid.
GRIDDED = ("grid", "race")
MOST_DRAWS = 10_000
# The column of a CSV export, and the attribute of a DataFrame, that describes the arms for an import.
ABOUT = "about_arm"
# The column of an export that marks the runs of each arm's chosen setting.
CHOSEN = "chosen"
# The benchmark of runs from outside that name none.
UNNAMED_BENCHMARK = "your own benchmark"
# Draw i has the seed and the order b + i, where b is the first multiple of this that tuning is clear of.
DRAW_BLOCK = 1_000_000
# Among a study's overrides, `--unset KEY` is this and the key.
UNSET = "!"


def override_flags(overrides: Iterable[str]) -> list[str]:
    """As they were typed."""
    pairs = (("--unset", one[1:]) if one.startswith(UNSET) else ("--set", one) for one in overrides)
    return [word for pair in pairs for word in pair]


@dataclass(frozen=True)
class VerdictPlan:
    """The keys of [verdict]. runs: the most paired draws. minutes: the most training time."""

    margin: Positive = 1.0
    runs: Annotated[int, Rule(f"from 2 to {MOST_DRAWS:,}", lambda value: 2 <= value <= MOST_DRAWS)] | None = (
        None
    )
    minutes: Positive | None = None
    against: str | None = None

    @property
    def draws(self) -> int:
        return self.runs or (MOST_DRAWS if self.minutes else 256)

    def extends(self, earlier: "VerdictPlan") -> bool:
        """It asks for every draw that the earlier plan did."""
        budget = self.draws >= earlier.draws and (self.minutes or inf) >= (earlier.minutes or inf)
        return budget and (self.margin, self.against) == (earlier.margin, earlier.against)


@dataclass(frozen=True)
class ArmInfo:
    """An arm as it is stored: all that the analysis knows of it but its runs.

    settings: its resolved settings by dotted key, with each searched key at its default: the value
        in the file if there is one, or else the method's, or else None. A built-in one has "method.name",
        "weighting.name", "train.ema" and "lambda.TERM" for each term of a method with several.
    space: by searched key, a list of values or a range {"low", "high", "log", "integer"}.
    sampler: "grid", "race", "tpe", "random" or "qmc".
    protocol: "whole", "first-k", "transfer" or "per-task".
    objectives: names from `RunRecord.scores`, without `val_`. The first one picks the winner.
    optuna_study: the name of its Optuna study.
    condition: see `conditions.Condition`. `name` includes it, and so is no other arm's.
    """

    name: str
    settings: dict[str, Any]
    space: dict[str, Any]
    sampler: str = "grid"
    protocol: str = "whole"
    objectives: tuple[str, ...] = ("faa",)
    optuna_study: str = ""
    condition: dict[str, Any] = field(default_factory=dict)

    @property
    def contender(self) -> str:
        """Its name in the study file, and in the `arm` column."""
        return contender_of(self.name, self.condition)

    @property
    def gridded(self) -> bool:
        return self.sampler in GRIDDED

    @property
    def built_in(self) -> bool:
        """cltune's own trainer ran it."""
        return "weighting.name" in self.settings and "method.name" in self.settings


@dataclass(frozen=True)
class StudyResults:
    """A study at one moment, finished or not.

    `runs` has one row for each run of each trial, with these columns:

    arm, trial    the trial's number within the arm and condition; a trial is one configuration
    condition, condition.AXIS   only in a study with conditions: the whole in words, and each axis's level
    stage         "search": a configuration on the whole sequence. Only these form sensitivity curves.
                  "pruned": the same, stopped early. Its scores are of fewer tasks.
                  "tuning": a candidate of a restricted protocol, on fewer tasks or other data.
                  "final": what a restricted protocol chose, on the whole sequence. The choice may
                      differ between orders; under "per-task" the searched columns are empty, and
                      the record's settings["schedule"] lists each task's choice, {key: value}.
                  "confirm": the arm's winner, on fresh seeds and orders.
                  "verdict": the same, on the independent draws that verdicts rest on.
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
                  arm's rows, "confirm" and "verdict" aside, is the arm's total cost.
    run           the key for `records`

    records: fetches whole records by key, leaving out pending ones. They are large: ask for few.
    source: the study file's text. overrides: its `--set` arguments. storage: has no password.
    environments: the distinct `RunRecord.environment`s. fingerprints: of the data, by benchmark.
    warnings: why these may not be the numbers that the reader expects.
    libraries: their versions, when the revision was first run.
    finished: nothing more is to be trained. chance: the final accuracy of guessing, by benchmark.
    imported: None unless it came from a table; then what was made of that table, in sentences.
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

    @property
    def has_conditions(self) -> bool:
        return any(arm.condition for arm in self.arms)

    @property
    def margin(self) -> float:
        return (self.verdict or VerdictPlan()).margin

    def labelled(self, labels: Mapping[str, Any], source: str) -> "StudyResults":
        return replace(self, labels=checked_labels({**self.labels, **labels}, self.arms, source))


def labelled_together(
    studies: Sequence[StudyResults], labels: Mapping[str, Any], source: str
) -> list[StudyResults]:
    """For one table. A label need fit only one of the studies."""
    every = checked_labels(labels, [arm for results in studies for arm in results.arms], source)
    return [
        results.labelled({name: every[name] for name in _names_in(results.arms) if name in every}, source)
        for results in studies
    ]


def _names_in(arms: Sequence[Any]) -> list[str]:
    keys = (key for arm in arms for key in arm.space)
    conditions = (
        word for arm in arms for pair in arm.condition.items() for word in pair if type(word) is str
    )
    return list(dict.fromkeys([*keys, *conditions, *(arm.contender for arm in arms)]))


def checked_labels(given: Mapping[str, Any], arms: Sequence[Any], source: str) -> dict[str, str]:
    """arms: anything with a contender, a condition and a space. A name may be given in any letter case."""
    contenders, names = dict.fromkeys(arm.contender for arm in arms), _names_in(arms)
    known, labels = {name.lower(): name for name in names} | {name: name for name in names}, {}
    for name, label in given.items():
        if not (found := known.get(name) or known.get(name.lower())):
            raise OptionError(
                source, f"{name!r} is no arm, condition or searched key. {suggest(name, names)}"
            )
        if not isinstance(label, str) or not 0 < len(label.strip()) <= 200:
            raise OptionError(source, f"the label of {name!r} must be text of 1 to 200 characters.")
        labels[found] = label.strip()
    if len({labels.get(name, name) for name in contenders}) < len(contenders):
        raise OptionError(source, "two arms would have the same name.")
    for axis in dict.fromkeys(axis for arm in arms for axis in arm.condition):
        levels = {arm.condition[axis] for arm in arms if isinstance(arm.condition.get(axis), str)}
        if len({labels.get(level, level) for level in levels}) < len(levels):
            raise OptionError(source, f"two levels of {axis} would have the same name.")
    return labels
