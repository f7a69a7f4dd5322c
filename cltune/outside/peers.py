"""Holds a run from elsewhere against its peers, which alone say how many tasks and which scores it needs."""

from collections.abc import Sequence
from dataclasses import replace

from cltune.outside.matrices import at_chance
from cltune.results.records import RunRecord
from cltune.results.scores import COSTS, TASK_GIVEN, score_of


def reconciled(arms: Sequence[Sequence[RunRecord]]) -> dict[str, RunRecord]:
    """By key, the runs that must read otherwise than they came. arms: all on one benchmark.

    A run with fewer tasks than another has failed. A diverged one gets what its arm's complete runs have.
    """
    complete = [[run for run in arm if run.status == "complete"] for arm in arms]
    everyone = [run for arm in complete for run in arm]
    tasks = max(map(_tasks, everyone), default=0)
    changed = {run.key: _cut_short(run, tasks) for run in everyone if 0 < _tasks(run) < tasks}
    for arm, healthy in zip(arms, complete, strict=True):
        diverged = [run for run in arm if run.status == "diverged"]
        if diverged and (peers := healthy or everyone):
            model = max(peers, key=lambda run: (_tasks(run), len(run.reported)))
            changed |= {run.key: _like(model, run, tasks) for run in diverged}
    return changed


def surely_cut_short(runs: Sequence[RunRecord]) -> set[str]:
    """The runs with fewer tasks than another of the very same settings and data."""
    complete = [run for run in runs if run.status == "complete" and _tasks(run)]
    if len(set(map(_tasks, complete))) < 2:
        return set()
    alike: dict[str, list[RunRecord]] = {}
    for run in complete:
        alike.setdefault(repr((run.settings, run.fingerprint)), []).append(run)
    longest = {name: max(map(_tasks, own)) for name, own in alike.items()}
    return {run.key for name, own in alike.items() for run in own if _tasks(run) < longest[name]}


def _tasks(run: RunRecord) -> int:
    return len(run.test or run.validation)


def _cut_short(run: RunRecord, tasks: int) -> RunRecord:
    cause = (
        f"The matrix is cut short: it has {_tasks(run)} rows, and other runs have {tasks}. If the run "
        'diverged, return "status": "diverged". If the number of tasks is meant to differ, make it a '
        "condition."
    )
    return replace(run, status="failed", validation=[], test=[], reported={}, error=cause)


def _like(model: RunRecord, run: RunRecord, tasks: int) -> RunRecord:
    """A diverged run with the matrices and scores that a complete one has, at chance."""
    chance = run.scores()["faa"]
    validation, test = (
        at_chance(own[:-1], tasks, chance) if wanted else []
        for own, wanted in ((run.validation, model.validation), (run.test, model.test))
    )
    reported = {name: value for name, value in run.reported.items() if name in COSTS}
    for name in (name for name in model.reported if name not in COSTS):
        if name.removeprefix("val_") != TASK_GIVEN:
            # Guessing changes no accuracy. The ranking and verdicts count such a run as worst all the same.
            reported[name] = chance if score_of(name).kind == "accuracy" else 0.0
        elif TASK_GIVEN in run.reported:  # guessing scores more with the task given, by how much is not known
            reported[name] = run.reported[TASK_GIVEN]
    return replace(run, validation=validation, test=test, reported=reported)
