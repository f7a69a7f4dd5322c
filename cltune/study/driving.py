"""Takes a study through the rounds of its three stages: tune, compare and probe."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, groupby

from tqdm import tqdm

from cltune.config.arm import Arm
from cltune.config.definition import Study
from cltune.engine.job import Job, JobResult
from cltune.outside.named import keyed_paths, named_paths
from cltune.report.analysis import StudyAnalysis
from cltune.results.records import Outcome
from cltune.spec import RunSpec
from cltune.store.loading import joined
from cltune.store.outside_runs import OutsideRuns
from cltune.store.rows import StudyRow, TrialRow
from cltune.study.compare import compare
from cltune.study.describe import TrialDescriber
from cltune.study.plan import in_rounds, look_up
from cltune.study.probe import probe
from cltune.study.progress import Progress
from cltune.study.references import References
from cltune.study.stored_studies import StoredStudies
from cltune.study.summary import Summary, stored_analysis
from cltune.study.trial import Trial
from cltune.study.tune import tune
from cltune.study.winners import Winners
from cltune.workers.dispatch import Dispatcher


class Driver:
    """Runs a study that the store has begun. row, identity: as `study_row` gives them."""

    def __init__(
        self,
        study: Study,
        row: StudyRow,
        identity: str,
        dispatcher: Dispatcher,
        optuna: StoredStudies,
        asked: set[str],
    ) -> None:
        self._study, self._row, self._identity, self._asked = study, row, identity, asked
        self._store, self._dispatcher, self._optuna = dispatcher.store, dispatcher, optuna
        self._describer, self._outside = TrialDescriber(study), OutsideRuns(self._store, row)
        # Settled for this start. A failure from an earlier one is not in it, and so is tried again.
        self._outcomes: dict[str, Outcome] = {}
        self._trained: set[str] = set()
        self._recorded: dict[str, list[Trial]] = {arm.name: [] for arm in study.arms}
        self._rows: dict[str, list[TrialRow]] = {arm.name: [] for arm in study.arms}
        self._interim_numbers = {arm.name: count(-1, -1) for arm in study.arms}
        # The arms that were not asked for, and whose stored runs have stopped answering their search.
        self._waiting: set[str] = set()

    def run(self, bar: tqdm, progress: Progress) -> Summary:
        study, store, self._progress = self._study, self._store, progress
        for trials in References(study.arms).around(self._rounds()):
            self._record(trials)
            self._finish(trials, bar)
            self._reconcile(trials)
        if any(reads.files for reads in study.inputs.found.values()):
            study.inputs.settle()
            self._save_reads()
        if not self._waiting:
            for name, own in self._recorded.items():
                store.trim_trials(self._row, name, len(own))
            self._row = replace(self._row, finished=True)
            store.save_study(self._row, self._identity)
            self._dispatcher.clean()
        bar.total = bar.n
        failed = [key for key, outcome in self._outcomes.items() if outcome.status == "failed"]
        analysis = stored_analysis(store, self._row)
        self._optuna.tell(self._outcomes)
        self._optuna.annotate(analysis, whole=self._recorded.keys() - self._waiting)
        waiting = dict.fromkeys(arm.contender for arm in study.arms if arm.name in self._waiting)
        trained, reused = len(self._trained) - len(failed), len(self._outcomes) - len(self._trained)
        return Summary(analysis, trained, reused, failed, list(waiting))

    def _rounds(self) -> Iterator[list[tuple[Arm, Trial]]]:
        study = self._study
        searches = [(arm, tune(arm, partial(self._choose, arm))) for arm in study.arms]
        yield from in_rounds(searches, self._waiting)
        winners = Winners({arm.name: arm for arm in study.arms}, self._recorded, self._so_far, self._waiting)
        tell = partial(setattr, self._progress, "open")
        if study.verdict:
            yield from compare(winners, study.verdict, self._choose, tell)
        if study.robustness:
            tell(["robustness"])
            yield from probe(winners, study.robustness)

    def _so_far(self) -> StudyAnalysis:
        """The study as far as this start has come. The database may hold later draws."""
        rows = [row for own in self._rows.values() for row in own]
        analysis = StudyAnalysis(joined(self._row, rows, self._outcomes, {}, self._store.records))
        self._optuna.offer(analysis)
        return analysis

    def _choose(self, arm: Arm, winner: Trial) -> None:
        """Stores the arm's winner on its benchmark, in the place of any before it."""
        rows, benchmark = self._rows[arm.name], self._rows[arm.name][winner.number].benchmark
        changed = [replace(row, chosen=False) for row in rows if row.chosen and row.benchmark == benchmark]
        changed = [row for row in changed if row.number != winner.number]
        changed.append(replace(rows[winner.number], chosen=True))
        for row in changed:
            rows[row.number] = row
        self._store.save_trials(self._row, changed)
        self._progress.choose(arm, winner)

    def _record(self, trials: list[tuple[Arm, Trial]]) -> None:
        rows = []
        for _, pairs in groupby(trials, lambda pair: pair[0].name):
            (arm, *_), own = zip(*pairs, strict=True)
            if interim := [trial for trial in own if not trial.stage]:
                rows.append(self._describer.interim(arm, next(self._interim_numbers[arm.name]), interim))
            for trial in (trial for trial in own if trial.stage):
                trial.number = len(self._recorded[arm.name])
                self._recorded[arm.name].append(trial)
                rows.append(self._describer.row(arm, trial))
                self._rows[arm.name].append(rows[-1])
        self._store.save_trials(self._row, rows)

    def _finish(self, trials: list[tuple[Arm, Trial]], bar: tqdm) -> None:
        runs = _runs_of(trials)
        stored = look_up(
            self._store, (run for key, run in runs.items() if key not in self._outcomes), writing=True
        )
        self._outcomes |= stored
        self._optuna.ask(trials)
        asked = [(arm, trial) for arm, trial in trials if arm.name in self._asked]
        wanted_models = {
            run.key for arm, trial in asked for run in trial.runs if self._lacks_model(arm, trial, run)
        }
        missing = [
            run for key, run in _runs_of(asked).items() if key not in self._outcomes or key in wanted_models
        ]
        bar.total = max(bar.total, len(self._trained) + len(missing))
        waiting = self._hand_over(trials)
        timeouts = {
            run.key: arm.timeout
            for arm, trial in trials
            for run in (*trial.runs, *trial.references)
            if arm.timeout
        }
        for keys in (
            self._dispatcher.train(missing, wanted_models, timeouts, self._note_files) if missing else ()
        ):
            self._outcomes |= self._store.outcomes(keys)  # another study may have stored one of them first
            self._trained.update(keys)
            waiting = self._hand_over(waiting)
            self._progress.show(waiting, self._outcomes, len(keys))
            self._optuna.tell(self._outcomes, self._dispatcher.busy)
        self._waiting |= {
            arm.name for arm, trial in trials if not self._outcomes.keys() >= _runs_of([(arm, trial)]).keys()
        }

    def _note_files(self, job: Job, result: JobResult) -> None:
        for code, opened in result.opened.items():
            runs = [run for run in job.runs if run.code == code]
            keyed, named = (
                {path for run in runs for path in find(run)} for find in (keyed_paths, named_paths)
            )
            if self._study.inputs.note(code, opened, keyed, named):
                self._save_reads()

    def _save_reads(self) -> None:
        assert self._row.origin
        reads = tuple(self._study.inputs.found.values())
        self._row = replace(self._row, origin=replace(self._row.origin, reads=reads))
        self._store.save_study(self._row, self._identity)

    def _reconcile(self, trials: list[tuple[Arm, Trial]]) -> None:
        """Shows the searches which runs of another trainer were cut short, as only a whole round tells."""
        if changed := self._outside.changed(row for own in self._rows.values() for row in own):
            self._outside.store_failures(changed)
            self._outcomes |= {key: Outcome.of(record) for key, record in changed.items()}
            self._trained.update(key for key, record in changed.items() if record.status == "failed")
            for _, trial in (pair for pair in trials if pair[1].outcomes):
                trial.outcomes = [self._outcomes[run.key] for run in trial.runs]

    def _hand_over(self, trials: list[tuple[Arm, Trial]]) -> list[tuple[Arm, Trial]]:
        """Completes each arm's trials in order, as a tie goes to the earlier. Returns the rest."""
        waiting: list[tuple[Arm, Trial]] = []
        blocked: set[str] = set()
        for arm, trial in trials:
            if arm.name not in blocked and all(run.key in self._outcomes for run in trial.runs):
                trial.outcomes = [self._outcomes[run.key] for run in trial.runs]
                self._progress.add(arm, trial)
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
