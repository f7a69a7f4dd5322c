"""What an arm needs, and how much of it is stored."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cltune.config.arm import Arm
from cltune.data.resident import load_benchmark
from cltune.data.tasks import make_tasks
from cltune.engine.evaluate import pooled_scores
from cltune.results.records import Outcome
from cltune.spec import RunSpec
from cltune.store.queries import Store
from cltune.study.references import References
from cltune.study.trial import Rounds, Trial
from cltune.study.tune import tune


@dataclass
class ArmPlan:
    """What an arm has and lacks.

    stored, missing: run keys. undecided: about how many more will be chosen from results to come.
    """

    stored: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)
    undecided: int = 0


def look_up(store: Store | None, runs: Iterable[RunSpec], writing: bool = False) -> dict[str, Outcome]:
    """By key, the stored results that can be reused."""
    if store is None:
        return {}
    specs = {run.key: run for run in runs if run.key not in store.faults}
    outcomes = {key: found for key, found in store.outcomes(specs).items() if found.status != "failed"}
    # Formats 1 and 2 can have runs without pooled scores. Those need the data, which a migration lacks.
    lacking = [key for key, found in outcomes.items() if specs[key].built_in and "pooled" not in found.scores]
    for key, record in store.records(lacking).items():
        spec = specs[key]
        tasks = make_tasks(load_benchmark(spec.data), spec.split, spec.order)
        outcomes[key].scores.update(pooled_scores(tasks, record.validation, record.test))
    if writing:
        store.add_scores({key: outcomes[key] for key in lacking})
    return outcomes


def in_rounds(
    searches: Iterable[tuple[Arm, Rounds[None]]], stopped: Collection[str] = ()
) -> Iterator[list[tuple[Arm, Trial]]]:
    """A round of each arm at a time. stopped: arms to leave."""
    going = [(arm, filter(None, rounds)) for arm, rounds in searches]
    while trials := [
        (arm, trial) for arm, rounds in going if arm.name not in stopped for trial in next(rounds, [])
    ]:
        yield trials


def plan_arms(arms: Sequence[Arm], store: Store | None) -> dict[str, ArmPlan]:
    references = References(arms)
    return {arm.name: _plan(arm, references.afresh(), store) for arm in arms}


def _plan(arm: Arm, references: References, store: Store | None) -> ArmPlan:
    """Replays the search for as long as stored runs answer it."""
    plan, own = ArmPlan(), set[str]()
    for pairs in references.around(in_rounds([(arm, tune(arm))])):
        trials = [trial for _, trial in pairs]
        runs = [run for trial in trials for run in (*trial.runs, *trial.references)]
        outcomes = look_up(store, runs)
        plan.stored |= outcomes.keys()
        plan.missing |= {run.key for run in runs} - plan.stored
        if not references.is_tuning:
            own |= {run.key for trial in trials for run in trial.runs}
            if plan.missing:
                plan.undecided = max(0, expected_runs(arm) - len(own))
                break
        for trial in trials if not plan.missing else ():
            trial.outcomes = [outcomes[run.key] for run in trial.runs]
    return plan


def configurations(arm: Arm) -> int | None:
    """How many it tries. None under a budget in time alone."""
    if arm.search.gridded or not arm.space:
        return len(arm.grid)
    return arm.search.trials


def runs_for_a_draw(arm: Arm) -> int:
    """The most that tuning takes on one seed and order. Each stop of a run by tasks counts as one."""
    search = arm.search
    count, tasks = configurations(arm) or search.batch, arm.default.split.tasks
    if search.protocol == "per-task":
        return count * (tasks - 1) + 1
    stops = max(1, (search.k if search.protocol == "first-k" else tasks) - 1) if search.prune else 1
    return count * stops + (search.protocol != "whole")


def expected_runs(arm: Arm) -> int:
    """The number of runs in tuning and confirmation, exact for a plain grid."""
    search, each = arm.search, runs_for_a_draw(arm)
    confirming = len(arm.confirm or ()) * (each if search.protocol in ("first-k", "per-task") else 1)
    return each * len(arm.repeats) // (3 if search.sampler == "race" else 1) + confirming
