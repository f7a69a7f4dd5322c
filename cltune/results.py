"""A study as the analysis sees it: what was asked for, and one table of runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any

from cltune.errors import OptionError, suggest
from cltune.options import Positive, Rule
from cltune.records import RunRecord
from cltune.scores import COLUMNS

if TYPE_CHECKING:
    import pandas as pd

# The columns of `StudyResults.runs` that hold scores and costs.
NUMBERS = (*COLUMNS, "cost_seconds", "cost_steps")
# The samplers that take their configurations from a grid.
GRIDDED = ("grid", "race")
MOST_DRAWS = 10_000
# The column of a CSV export, and the attribute of a DataFrame, that describes the arms for an import.
ABOUT = "about_arm"
# The benchmark of runs from outside that name none.
UNNAMED_BENCHMARK = "your own benchmark"
# Draw i has the seed and the order b + i, where b is the first multiple of this that tuning is clear of.
DRAW_BLOCK = 1_000_000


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
    """

    name: str
    settings: dict[str, Any]
    space: dict[str, Any]
    sampler: str = "grid"
    protocol: str = "whole"
    objectives: tuple[str, ...] = ("faa",)
    optuna_study: str = ""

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

    arm, trial    the trial's number within the arm; a trial is one configuration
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
    warning: says if an earlier cltune may have stored wrong numbers.
    finished: nothing more is to be trained. chance: the final accuracy of guessing, by benchmark.
    imported: None unless it came from a table; then what was made of that table, in sentences.
    labels: by arm or searched key, another name to show.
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
    warning: str = ""
    verdict: VerdictPlan | None = None
    finished: bool = True
    chance: dict[str, float] = field(default_factory=dict)
    imported: tuple[str, ...] | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def margin(self) -> float:
        return (self.verdict or VerdictPlan()).margin

    def labelled(self, labels: Mapping[str, Any], source: str) -> "StudyResults":
        return replace(self, labels=checked_labels({**self.labels, **labels}, self.arms, source))


def checked_labels(given: Mapping[str, Any], arms: Sequence[Any], source: str) -> dict[str, str]:
    """arms: anything with a name and a space. A name may be given in any letter case."""
    names = [*(key for arm in arms for key in arm.space), *(arm.name for arm in arms)]
    known, labels = {name.lower(): name for name in names} | {name: name for name in names}, {}
    for name, label in given.items():
        if not (found := known.get(name) or known.get(name.lower())):
            raise OptionError(source, f"{name!r} is no arm and no searched key. {suggest(name, names)}")
        if not isinstance(label, str) or not 0 < len(label.strip()) <= 200:
            raise OptionError(source, f"the label of {name!r} must be text of 1 to 200 characters.")
        labels[found] = label.strip()
    if len({labels.get(arm.name, arm.name) for arm in arms}) < len(arms):
        raise OptionError(source, "two arms would have the same name.")
    return labels
