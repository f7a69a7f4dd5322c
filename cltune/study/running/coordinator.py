"""The one process that holds a study's lock, drives its searches and writes the database."""

import logging
import sys
import threading
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from tqdm import tqdm

from cltune.engine.checkpoints import Checkpoints
from cltune.engine.devices import devices_for
from cltune.errors import CltuneError
from cltune.records import Outcome
from cltune.results import StudyResults
from cltune.spec import RunSpec
from cltune.store.loading import read_results
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.study.config.arm import Arm
from cltune.study.config.definition import Study
from cltune.study.running.cluster import DaskExecutor
from cltune.study.running.describe import TrialDescriber, study_row
from cltune.study.running.execute import Executor, LocalExecutor, cores
from cltune.study.running.janitor import watched
from cltune.study.running.mirror import Mirror
from cltune.study.running.standing import Standing
from cltune.study.running.training import Trainer
from cltune.study.search.plan import expected_runs, look_up, plan_arm, retraining_notes, side_by_side
from cltune.study.search.protocols import arm_rounds
from cltune.study.search.samplers import quiet_optuna
from cltune.study.search.trial import Trial
from cltune.study.search.verdict_stage import verdict_rounds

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


@dataclass(frozen=True)
class Summary:
    """trained, reused: runs with a result. failed: the others' keys, FWT references included."""

    results: StudyResults
    trained: int
    reused: int
    failed: list[str]


def coordinate(study: Study, location: Location, resources: Resources) -> Summary:
    with (
        quiet_optuna(),
        closing(_executor(study, resources)) as executor,
        closing(Store(location, create=True)) as store,
        store.coordinating(study.name),
    ):
        checkpoints = Checkpoints(
            location.folder("checkpoints", study.name), seconds=resources.checkpoint_seconds
        )
        trainer = Trainer(
            store, executor, checkpoints, resources.stack, location.folder("running", study.name)
        )
        coordinator = _Coordinator(study, store, trainer)
        with (
            watched(location.url.render_as_string(hide_password=False), study.name),
            closing(coordinator.mirror),
            _progress(study, store, resources.progress) as progress,
            closing(Standing(progress, location.standing_file(study.name))) as standing,
        ):
            return coordinator.run(progress, standing)


class _Coordinator:
    def __init__(self, study: Study, store: Store, trainer: Trainer) -> None:
        self._study, self._store, self._trainer = study, store, trainer
        row, self._identity = study_row(study)
        if any(other.name == study.name and other.imported is not None for other in store.latest_studies()):
            raise CltuneError(f"name: {study.name!r} is a study that was imported here. Choose another name.")
        self._row = store.begin_study(row, self._identity)
        self._describer = TrialDescriber(study)
        self.mirror = Mirror(store, self._row, study.arms)
        # Settled for this start. A failure from an earlier one is not in it, and so is tried again.
        self._outcomes: dict[str, Outcome] = {}
        self._trained: set[str] = set()

    def run(self, progress: tqdm, standing: Standing) -> Summary:
        study, self._standing = self._study, standing
        recorded: dict[str, list[Trial]] = {arm.name: [] for arm in study.arms}
        rounds = side_by_side((arm, arm_rounds(arm)) for arm in study.arms)
        if study.verdict:
            read = partial(read_results, self._store, study.name)
            rounds = chain(
                rounds,
                verdict_rounds(study.arms, study.verdict, recorded, read, partial(setattr, standing, "open")),
            )
        for trials in rounds:
            rows = []
            for arm, trial in trials:
                if trial.stage != "probe":
                    trial.number = len(recorded[arm.name])
                    recorded[arm.name].append(trial)
                    rows.append(self._describer.row(arm, trial))
            self._store.save_trials(self._row, rows)
            self._finish(trials, progress)
        for name, own in recorded.items():
            self._store.trim_trials(self._row, name, len(own))
        self._store.save_study(replace(self._row, finished=True), self._identity)
        progress.total = progress.n
        failed = [key for key, outcome in self._outcomes.items() if outcome.status == "failed"]
        self._trainer.clean()
        results = read_results(self._store, self._study.name)
        self.mirror.annotate(results)
        return Summary(
            results, len(self._trained) - len(failed), len(self._outcomes) - len(self._trained), failed
        )

    def _finish(self, trials: list[tuple[Arm, Trial]], progress: tqdm) -> None:
        runs = {run.key: run for _, trial in trials for run in (*trial.runs, *trial.references)}
        stored, faults = look_up(
            self._store, (run for key, run in runs.items() if key not in self._outcomes), writing=True
        )
        self._outcomes |= stored
        self._store.supersede(faults)
        for note in retraining_notes(faults):
            logging.getLogger("cltune").warning(note)
        self.mirror.expect(trials)
        wanted_models = {
            run.key for arm, trial in trials for run in trial.runs if self._lacks_model(arm, trial, run)
        }
        missing = [run for key, run in runs.items() if key not in self._outcomes or key in wanted_models]
        progress.total = max(progress.total, len(self._trained) + len(missing))
        waiting = self._hand_over(trials)
        timeouts = {
            run.key: arm.timeout
            for arm, trial in trials
            for run in (*trial.runs, *trial.references)
            if arm.timeout
        }
        for keys in self._trainer.train(missing, wanted_models, timeouts) if missing else ():
            self._outcomes |= self._store.outcomes(keys)  # another study may have stored one of them first
            self._trained.update(keys)
            waiting = self._hand_over(waiting)
            self._standing.show(waiting, self._outcomes, len(keys))
            self.mirror.show_progress(waiting, self._outcomes, self._trainer.busy)

    def _hand_over(self, trials: list[tuple[Arm, Trial]]) -> list[tuple[Arm, Trial]]:
        """Completes each arm's trials in order, so that Optuna numbers them as we do. Returns the rest."""
        waiting: list[tuple[Arm, Trial]] = []
        blocked: set[str] = set()
        for arm, trial in trials:
            if arm.name not in blocked and all(run.key in self._outcomes for run in trial.runs):
                trial.outcomes = [self._outcomes[run.key] for run in trial.runs]
                self.mirror.add(arm, trial)
                self._standing.add(arm, trial)
            else:
                blocked.add(arm.name)
                waiting.append((arm, trial))
        return waiting

    def _lacks_model(self, arm: Arm, trial: Trial, run: RunSpec) -> bool:
        if not arm.keep_models or not trial.is_result:
            return False
        if (outcome := self._outcomes.get(run.key)) is None:
            return True  # a file that is there is from a training whose result was never stored
        return outcome.status == "complete" and not self._store.location.model_file(run.key).exists()


def _executor(study: Study, resources: Resources) -> Executor:
    if resources.scheduler:
        return DaskExecutor(resources.scheduler, resources.device)
    devices = devices_for(resources.device)
    # From the whole study and not from what is left of it, so that a resumed run keeps its thread count.
    most = min(cores(), _MOST_WORKERS_BY_DEFAULT) if devices == ["cpu"] else len(devices)
    workers = resources.workers or (most if study.verdict else min(most, sum(map(expected_runs, study.arms))))
    return LocalExecutor(devices, workers, always_spawn=resources.workers is not None)


class _Bar(tqdm):
    _lock = threading.RLock()  # tqdm's own is a semaphore, which a killed process can leave behind


def _progress(study: Study, store: Store, shown: bool) -> tqdm:
    plans = [plan_arm(arm, store) for arm in study.arms] if shown else []
    total = len({key for plan in plans for key in plan.missing}) + sum(plan.undecided for plan in plans)
    return _Bar(
        total=total,
        desc=study.name,
        disable=not (total or (shown and study.verdict)),
        delay=0 if total else 0.5,
        smoothing=0,
        mininterval=0.1 if sys.stderr.isatty() else 5,
        miniters=1,
        bar_format="{desc}: {n}/{total} runs |{bar:10}| {elapsed} elapsed, {remaining} left{postfix}",
    )
