"""Sets up the one process that holds a study's lock and writes the database."""

import logging
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from tqdm import tqdm

from cltune.config.definition import Study
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.devices import devices_for
from cltune.errors import CltuneError, OptionError, suggest
from cltune.report.escaping import for_terminal
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.store.revisions import earlier_looks
from cltune.store.rows import StudyRow
from cltune.study.changes import changes
from cltune.study.describe import study_row
from cltune.study.extent import checked_extents
from cltune.study.optuna_trials import distributions
from cltune.study.plan import ArmPlan, expected_runs, plan_arms
from cltune.study.samplers import rehearse_search
from cltune.study.stored_studies import stored_studies
from cltune.study.summary import Summary
from cltune.study.up_to_date import Stamp
from cltune.support.quiet import quiet_optuna
from cltune.workers.cluster import DaskExecutor
from cltune.workers.dispatch import Dispatcher
from cltune.workers.execute import Executor, LocalExecutor, cores
from cltune.workers.slurm import SlurmExecutor

_MOST_WORKERS_BY_DEFAULT = 8


@dataclass(frozen=True)
class Resources:
    """How to run a study. None of it enters a run's key."""

    device: str = "auto"
    workers: int | None = None
    stack: int | None = None
    scheduler: str | None = None
    checkpoint_seconds: float = 10.0
    progress: bool = False
    arms: Sequence[str] = ()  # if any, only these are trained


def coordinate(study: Study, location: Location, resources: Resources) -> Summary:
    checked_extents(study)
    asked = _asked_for(study, resources.arms)
    for arm in study.arms:
        rehearse_search(arm)
    with (
        quiet_optuna(),
        closing(_executor(study, resources)) as executor,
        closing(Store(location, create=True)) as store,
        store.coordinating(study.name),
    ):
        row, identity = study_row(study, location)
        if any(other.name == study.name and other.imported is not None for other in store.latest_studies()):
            raise CltuneError(f"name: {study.name!r} is a study that was imported here. Choose another name.")
        stamp = Stamp(store, row, identity)
        if stamp.holds():
            return Summary.without_training(store, store.study(study.name), stamp)
        summary = _drive(study, store, executor, resources, asked, row, identity)
        # Kept models are files, of which it knows nothing.
        if not (summary.failed or summary.waiting or any(arm.keep_models for arm in study.arms)):
            stamp.write()
            return replace(summary, stamp=stamp)
        return summary


def _drive(
    study: Study,
    store: Store,
    executor: Executor,
    resources: Resources,
    asked: set[str],
    row: StudyRow,
    identity: str,
) -> Summary:
    location = store.location
    checkpoints = Checkpoints(
        location.folder("checkpoints", study.name), seconds=resources.checkpoint_seconds
    )
    dispatcher = Dispatcher(
        store, executor, checkpoints, resources.stack, location.folder("running", study.name)
    )
    plans = _plans(study, store, resources.progress)
    row = store.begin_study(replace(row, looks=earlier_looks(store, row)), identity)
    with stored_studies(store, row, {arm.name: distributions(arm) for arm in study.arms}) as optuna:
        # Only now, so that the dashboard need not wait for pandas and SciPy.
        from cltune.study.driving import Driver
        from cltune.study.progress import Progress

        shown = [plans[name] for name in plans.keys() & asked]
        with (
            _progress(study, shown, resources.progress) as bar,
            closing(Progress(bar, location.progress_file(study.name))) as progress,
        ):
            return Driver(study, row, identity, dispatcher, optuna, asked).run(bar, progress)


def _asked_for(study: Study, names: Sequence[str]) -> set[str]:
    """The arms to train. A contender's name stands for it under every condition."""
    known = dict.fromkeys(arm.contender for arm in study.arms)
    for name in names:
        if name not in known:
            raise OptionError("--arm", f"there is no arm {name!r}. {suggest(name, known)}")
    return {arm.name for arm in study.arms if arm.contender in (names or known)}


def _plans(study: Study, store: Store, shown: bool) -> dict[str, ArmPlan]:
    """Each arm's plan, for a user who is watching and is also told why stored runs no longer serve."""
    plans = plan_arms(study.arms, store) if shown else {}
    for note in changes(study, plans, store) if shown else ():
        logging.getLogger("cltune").warning(for_terminal(note))
    return plans


def _executor(study: Study, resources: Resources) -> Executor:
    if resources.scheduler == "slurm":
        return SlurmExecutor(resources.workers or 1, resources.device)
    if resources.scheduler:
        return DaskExecutor(resources.scheduler, resources.device)
    devices = devices_for(resources.device)
    workers = resources.workers or default_workers(study, devices)
    return LocalExecutor(devices, workers, always_spawn=resources.workers is not None)


def default_workers(study: Study, devices: Sequence[str]) -> int:
    """From the whole study and not from what is left of it, so that a resumed run keeps its thread count."""
    most = min(cores(), _MOST_WORKERS_BY_DEFAULT) if devices == ["cpu"] else len(devices)
    return most if study.verdict or study.robustness else min(most, sum(map(expected_runs, study.arms)))


class _Bar(tqdm):
    _lock = threading.RLock()  # tqdm's own is a semaphore, which a killed process can leave behind


def _progress(study: Study, plans: list[ArmPlan], shown: bool) -> tqdm:
    total = len({key for plan in plans for key in plan.missing}) + sum(plan.undecided for plan in plans)
    in_notebook = "ipykernel" in sys.modules
    return _Bar(
        total=total,
        desc=study.name,
        disable=not (total or (shown and (study.verdict or study.robustness))),
        delay=0 if total else 0.5,
        smoothing=0,
        file=sys.stdout if in_notebook else sys.stderr,  # Jupyter paints the latter red
        mininterval=0.1 if sys.stderr.isatty() else 0.5 if in_notebook else 5,
        miniters=1,
        bar_format="{desc}: {n}/{total} runs |{bar:10}| {elapsed} elapsed, {remaining} left{postfix}",
    )
