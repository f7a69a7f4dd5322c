"""What a study needs, and how much of it is stored."""

import itertools
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from cltune.analysis.report.layout import Table, as_text
from cltune.options import resolve
from cltune.spec import Component, RunSpec
from cltune.store.database import NoStorageError
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.study.config.arm import Arm
from cltune.study.config.definition import Study
from cltune.study.search.protocols import arm_rounds
from cltune.study.search.samplers import quiet_optuna
from cltune.study.search.trial import Rounds
from cltune.weighting.fixed import Fixed

_FIXED = Component("weighting", "fixed", tuple(sorted(resolve(Fixed, {}, "weighting", Path()).items())))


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


def plan_text(study: Study, location: Location) -> str:
    try:
        store = Store(location, create=False)
    except NoStorageError:
        store = None
    with quiet_optuna(), closing(store) if store else nullcontext():
        plans = [plan_arm(arm, store) for arm in study.arms]
    header, rows = ["arm", "searches", "configurations", "runs", "stored", "to train"], []
    for arm, plan in zip(study.arms, plans, strict=True):
        about, left = "~" * bool(plan.undecided), len(plan.missing) + plan.undecided
        count = configurations(arm) or f"{arm.search.minutes:g} min"
        rows.append(
            [
                arm.name,
                ", ".join(arm.space) or "-",
                str(count),
                f"{about}{len(plan.stored) + left}",
                str(len(plan.stored)),
                f"{about}{left}",
            ]
        )
    stored = len({key for plan in plans for key in plan.stored})
    undecided = sum(plan.undecided for plan in plans)
    left = len({key for plan in plans for key in plan.missing}) + undecided
    total = f"{study.name}: {stored + left} runs needed, {stored} already stored, {left} to train."
    note = " ~ marks estimates: those arms choose as they go." if undecided else ""
    return f"{as_text(Table('Plan', header, rows, ('arm', 'searches')))}\n\n{total}{note}"


def scratch_reference(run: RunSpec) -> RunSpec:
    """The same data, model, optimiser, seed and order, with a fresh model for each task."""
    plain = {"method": Component("method", "scratch"), "lambdas": (), "schedule": ()}
    return replace(run, weighting=_FIXED, train=replace(run.train, ema=None), **plain)  # type: ignore[arg-type]
