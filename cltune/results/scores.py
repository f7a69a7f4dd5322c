"""The one table of scores. A new entry is stored, exported, reported and offered as an objective."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Score:
    """function: of the accuracy matrix, named as text so that reading a study file needs no NumPy.
    kind: a "change" is a difference of accuracies, and needs two tasks. An "objective" is any number,
        from someone's Optuna study. direction: 1 if more is better.
    per_step: the function also takes the evaluations of `train.eval_every`.
    pooled: it weighs tasks by their numbers of examples, so the trainer works it out.
    beyond: a size that no run's change or cost reaches, with which a diverged run is ranked.
    """

    label: str
    full_name: str
    function: str | None = None
    kind: Literal["accuracy", "change", "cost", "objective"] = "accuracy"
    direction: int = 1
    per_step: bool = False
    pooled: bool = False
    beyond: float = 1e9


TASK_GIVEN = "faa_task_given"
SCORES = {
    "faa": Score("FAA", "final average accuracy", "cltune.metrics:faa"),
    "aaa": Score("AAA", "average anytime accuracy", "cltune.metrics:aaa"),
    "wca": Score("WCA", "worst-case accuracy", "cltune.metrics:wca"),
    "bwt": Score("BWT", "backward transfer", "cltune.metrics:bwt", "change"),
    "forgetting": Score("forgetting", "forgetting", "cltune.metrics:forgetting", "change", -1),
    "step_wca": Score(
        "per-step WCA", "per-step worst-case accuracy", "cltune.metrics:step_wca", per_step=True
    ),
    "stability_gap": Score("stability gap", "stability gap", "cltune.metrics:gap", "change", -1, True),
    "fwt": Score("FWT", "forward transfer", kind="change"),  # needs a second run, so the store works it out
    "fwt_untrained": Score("FWT, untrained", "forward transfer against an untrained network", kind="change"),
    "pooled": Score("pooled accuracy", "final accuracy over all examples", pooled=True),
    "pooled_aaa": Score("pooled AAA", "average anytime accuracy over all examples", pooled=True),
    TASK_GIVEN: Score("FAA with task given", "final average accuracy with the task given"),
    "seconds": Score("seconds", "training time", kind="cost", direction=-1),
    "steps": Score("updates", "number of updates", kind="cost", direction=-1),
    "parameters": Score("parameters", "number of trained parameters", kind="cost", direction=-1, beyond=1e15),
    "memory_bytes": Score("bytes kept", "memory kept between tasks", kind="cost", direction=-1, beyond=1e18),
    "flops": Score("FLOPs", "floating-point operations", kind="cost", direction=-1, beyond=1e30),
}
COSTS = tuple(name for name, score in SCORES.items() if score.kind == "cost")
# The costs that `Outcome.costs` has for each task, in its order, and that have a `cost_` column.
TASK_COSTS = ("seconds", "steps")
# The others. Runs from an older cltune lack them.
FOOTPRINT = tuple(name for name in COSTS if name not in TASK_COSTS)
TESTED = tuple(name for name in SCORES if name not in COSTS)
VALIDATED = tuple(
    name for name, score in SCORES.items() if score.function or score.pooled or name == TASK_GIVEN
)
COLUMNS = (*(f"val_{name}" for name in VALIDATED), *TESTED, *COSTS)


def objective_column(direction: str, name: str) -> str:
    """An Optuna study's objective is in no table. Its column, such as "minimize:loss", says all about it."""
    return f"{direction}:{name}"


def is_objective(column: str) -> bool:
    return column.removeprefix("val_").startswith(("minimize:", "maximize:"))


def score_of(column: str) -> Score:
    if not is_objective(column):
        return SCORES[column.removeprefix("val_")]
    direction, _, name = column.removeprefix("val_").partition(":")
    return Score(name, name, kind="objective", direction=1 if direction == "maximize" else -1)


def validation_column(column: str) -> str:
    return column if column in COSTS else "val_" + column.removeprefix("val_")


def score_name(score: str) -> str:
    return score_of(score).label


def split_name(score: str) -> str:
    """The name with the data that it is measured on, such as "test FAA"."""
    if is_objective(score):  # Optuna does not say
        return score_name(score)
    data = "validation " if score.startswith("val_") else "" if score in COSTS else "test "
    return data + score_name(score)


def directions(objectives: Sequence[str]) -> list[Literal["minimize", "maximize"]]:
    """Their directions, as Optuna names them."""
    return ["maximize" if score_of(name).direction > 0 else "minimize" for name in objectives]
