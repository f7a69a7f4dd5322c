"""The one process that holds a study's lock, drives its searches and writes the database."""

import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby

from tqdm import tqdm

from cltune.analysis.escaping import for_terminal
from cltune.engine.checkpoints import Checkpoints
from cltune.engine.devices import devices_for
from cltune.errors import CltuneError, OptionError, suggest
from cltune.records import Outcome
from cltune.results import StudyResults
from cltune.spec import RunSpec
from cltune.store.loading import read_results
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.store.revisions import shrinking
from cltune.study.config.arm import Arm
from cltune.study.config.definition import Study
from cltune.study.running.changes import changes
from cltune.study.running.cluster import DaskExecutor
from cltune.study.running.describe import TrialDescriber, study_row
from cltune.study.running.execute import Executor, LocalExecutor, cores
from cltune.study.running.janitor import watched
from cltune.study.running.mirror import Mirror
from cltune.study.running.standing import Standing
from cltune.study.running.training import Trainer
from cltune.study.search.plan import ArmPlan, expected_runs, look_up, plan_arm, retraining_notes, side_by_side
from cltune.study.search.protocols import arm_rounds
from cltune.study.search.samplers import quiet_optuna
from cltune.study.search.trial import Rounds, Trial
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
    arms: Sequence[str] = ()  # if any, only these are trained


@dataclass(frozen=True)
class Summary:
    """trained, reused: runs with a result. failed: the others' keys, FWT references included.
    waiting: the arms that were not asked for, and lack runs.
    """

    results: StudyResults
    trained: int
    reused: int
    failed: list[str]
    waiting: list[str]


def coordinate(study: Study, location: Location, resources: Resources) -> Summary:
    asked = _asked_for(study, resources.arms)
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
        plans = _plans(study, store, resources.progress)
        coordinator = _Coordinator(study, store, trainer, asked)
        with (
            watched(location.url.render_as_string(hide_password=False), study.name),
            closing(coordinator.mirror),
            _progress(study, [plans[name] for name in plans.keys() & asked], resources.progress) as progress,
            closing(Standing(progress, location.standing_file(study.name))) as standing,
        ):
            return coordinator.run(progress, standing)


def _asked_for(study: Study, names: Sequence[str]) -> set[str]:
    """An arm's name stands for it under every condition."""
    known = dict.fromkeys(arm.contender for arm in study.arms)
    for name in names:
        if name not in known:
            raise OptionError("--arm", f"there is no arm {name!r}. {suggest(name, known)}")
    return {arm.name for arm in study.arms if arm.contender in (names or known)}


def _plans(study: Study, store: Store, shown: bool) -> dict[str, ArmPlan]:
    """For a user who is watching, who is also told why stored runs no longer serve."""
    plans = {arm.name: plan_arm(arm, store) for arm in study.arms} if shown else {}
    for note in changes(study, plans, store) if shown else ():
        logging.getLogger("cltune").warning(for_terminal(note))
    return plans


class _Coordinator:
    def __init__(self, study: Study, store: Store, trainer: Trainer, asked: set[str]) -> None:
        self._study, self._store, self._trainer, self._asked = study, store, trainer, asked
        row, self._identity = study_row(study, store.location)
        if any(other.name == study.name and other.imported is not None for other in store.latest_studies()):
            raise CltuneError(f"name: {study.name!r} is a study that was imported here. Choose another name.")
        self._row = store.begin_study(row, self._identity)
        self._describer = TrialDescriber(study)
        self.mirror = Mirror(store, self._row, study.arms)
        # Settled for this start. A failure from an earlier one is not in it, and so is tried again.
        self._outcomes: dict[str, Outcome] = {}
        self._trained: set[str] = set()
        self._recorded: dict[str, list[Trial]] = {arm.name: [] for arm in study.arms}
        self._probe_numbers = {arm.name: count(-1, -1) for arm in study.arms}
        # The arms that were not asked for, and whose stored runs have stopped answering their search.
        self._waiting: set[str] = set()

    def run(self, progress: tqdm, standing: Standing) -> Summary:
        study, store, self._standing = self._study, self._store, standing
        for trials in self._rounds():
            self._record(trials)
            self._finish(trials, progress)
        if not self._waiting:
            for name, own in self._recorded.items():
                store.trim_trials(self._row, name, len(own))
            self._row = replace(self._row, finished=True)
            store.save_study(self._row, self._identity)
            self._trainer.clean()
        progress.total = progress.n
        failed = [key for key, outcome in self._outcomes.items() if outcome.status == "failed"]
        results = read_results(store, study.name)
        self.mirror.annotate(results, but=self._waiting)
        results = replace(results, warnings=tuple(shrinking(store, self._row)))
        waiting = dict.fromkeys(arm.contender for arm in study.arms if arm.name in self._waiting)
        trained, reused = len(self._trained) - len(failed), len(self._outcomes) - len(self._trained)
        return Summary(results, trained, reused, failed, list(waiting))

    def _rounds(self) -> Iterator[list[tuple[Arm, Trial]]]:
        study = self._study
        yield from side_by_side((arm, self._search(arm)) for arm in study.arms)
        if study.verdict and not self._waiting:
            read = partial(read_results, self._store, study.name)
            tell_open = partial(setattr, self._standing, "open")
            for trials in verdict_rounds(study.arms, study.verdict, self._recorded, read, tell_open):
                yield trials
                if self._waiting:
                    return

    def _search(self, arm: Arm) -> Rounds[None]:
        for trials in arm_rounds(arm):
            yield trials
            if arm.name in self._waiting:
                return

    def _record(self, trials: list[tuple[Arm, Trial]]) -> None:
        rows = []
        for _, pairs in groupby(trials, lambda pair: pair[0].name):
            (arm, *_), own = zip(*pairs, strict=True)
            if probes := [trial for trial in own if trial.stage == "probe"]:
                rows.append(self._describer.probes(arm, next(self._probe_numbers[arm.name]), probes))
            for trial in (trial for trial in own if trial.stage != "probe"):
                trial.number = len(self._recorded[arm.name])
                self._recorded[arm.name].append(trial)
                rows.append(self._describer.row(arm, trial))
        self._store.save_trials(self._row, rows)

    def _finish(self, trials: list[tuple[Arm, Trial]], progress: tqdm) -> None:
        runs = _runs_of(trials)
        stored, faults = look_up(
            self._store, (run for key, run in runs.items() if key not in self._outcomes), writing=True
        )
        self._outcomes |= stored
        self._store.supersede(faults)
        for note in retraining_notes(faults):
            logging.getLogger("cltune").warning(note)
        self.mirror.expect(trials)
        asked = [(arm, trial) for arm, trial in trials if arm.name in self._asked]
        wanted_models = {
            run.key for arm, trial in asked for run in trial.runs if self._lacks_model(arm, trial, run)
        }
        missing = [
            run for key, run in _runs_of(asked).items() if key not in self._outcomes or key in wanted_models
        ]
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
        self._waiting |= {
            arm.name for arm, trial in trials if not self._outcomes.keys() >= _runs_of([(arm, trial)]).keys()
        }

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


def _runs_of(trials: list[tuple[Arm, Trial]]) -> dict[str, RunSpec]:
    return {run.key: run for _, trial in trials for run in (*trial.runs, *trial.references)}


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


def _progress(study: Study, plans: list[ArmPlan], shown: bool) -> tqdm:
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
