"""What a study needs, and how much of it is stored."""

import itertools
from dataclasses import dataclass

from cltune.store.queries import Store
from cltune.study.arm import Arm
from cltune.study.describe import scratch_reference
from cltune.study.protocols import arm_rounds
from cltune.study.trial import Rounds


@dataclass(frozen=True)
class ArmPlan:
    """stored, missing: run keys. undecided: about how many more will be chosen from results to come."""

    stored: set[str]
    missing: set[str]
    undecided: int


def arm_trials(arm: Arm) -> Rounds[None]:
    """The arm's rounds, none of them empty, with each trial numbered and given its references."""
    numbers = itertools.count()
    for trials in arm_rounds(arm):
        for trial in trials:
            if trial.stage != "probe":
                trial.number = next(numbers)
            if arm.outline.fwt and trial.is_result:
                trial.references = [scratch_reference(run) for run in trial.runs]
        if trials:
            yield trials


def plan_arm(arm: Arm, store: Store | None) -> ArmPlan:
    """Replays the search for as long as stored runs answer it."""
    stored: set[str] = set()
    for trials in arm_trials(arm):
        keys = {run.key for trial in trials for run in (*trial.runs, *trial.references)}
        outcomes = {k: o for k, o in (store.outcomes(keys) if store else {}).items() if o.status != "failed"}
        stored |= outcomes.keys()
        if missing := keys - stored:
            return ArmPlan(stored, missing, max(0, expected_runs(arm) - len(stored) - len(missing)))
        for trial in trials:
            trial.outcomes = [outcomes[run.key] for run in trial.runs]
    return ArmPlan(stored, set(), 0)


def configurations(arm: Arm) -> int | None:
    """None under a budget in time alone."""
    if arm.search.sampler == "grid" or not arm.space:
        return len(arm.grid)
    return arm.search.trials


def expected_runs(arm: Arm) -> int:
    """Exact for a plain grid. Each stop of a run that goes a task at a time counts as a run."""
    search, outline = arm.search, arm.outline
    count, tasks = configurations(arm) or search.batch, arm.default.split.tasks
    stops = max(1, (search.k if search.protocol == "first-k" else tasks) - 1) if search.prune else 1
    each = (
        count * (tasks - 1) + 1
        if search.protocol == "per-task"
        else count * stops + (search.protocol != "whole")
    )
    confirming = len(outline.confirm or ()) * (each if search.protocol in ("first-k", "per-task") else 1)
    return each * len(outline.repeats) + confirming
