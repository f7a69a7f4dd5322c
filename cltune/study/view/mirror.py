"""Shows each arm's trials as an Optuna study, for optuna-dashboard.

It is a view, rebuilt from the stored runs. A study that was renamed or deleted in the dashboard comes
back whole. No test score goes in, but for the note's verdicts.

optuna-dashboard is imported late: it loads scikit-learn, and the arms should be on show before that.
"""

import math
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean, stdev
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from cltune.errors import CltuneError
from cltune.results.ranking import best_first
from cltune.results.records import Outcome
from cltune.results.scores import COSTS
from cltune.results.study import StudyResults
from cltune.spec import digest
from cltune.store.database import Database
from cltune.store.optuna_tables import OWNER, optuna_storage, rewrite_trial, stop_running_trials
from cltune.store.rows import StudyRow
from cltune.study.config.arm import Arm
from cltune.study.search.samplers import directions
from cltune.study.search.trial import Trial
from cltune.study.view.optuna_trials import ON_TEST, distribution, lasting, name_objectives, parameters

_SHOWN = ("search", "pruned", "final")
_ATTEMPTS = 3


class Mirror:
    def __init__(self, database: Database, study: StudyRow, arms: Sequence[Arm]) -> None:
        self._database = database
        self._storage = optuna_storage(database)
        self._views = {arm.name: _ArmView(database, self._storage, study, arm) for arm in arms}
        self._name = study.name
        stop_running_trials(database, study.name)
        for view in self._views.values():
            self._update(view, None)

    def expect(self, trials: Sequence[tuple[Arm, Trial]]) -> None:
        for arm, trial in trials:
            self._views[arm.name].expected.add(_cell_of(trial))

    def add(self, arm: Arm, trial: Trial) -> None:
        if trial.stage in _SHOWN:
            view = self._views[arm.name]
            view.trials.append(_frozen(trial, arm, view.distributions))
            self._update(view, None)

    def show_progress(
        self, waiting: Sequence[tuple[Arm, Trial]], outcomes: Mapping[str, Outcome], busy: Collection[str]
    ) -> None:
        """Each trial that has begun, with the means of its finished runs. busy: the runs being trained."""
        unfinished: dict[str, list[tuple[Arm, Trial]]] = {}
        for arm, trial in waiting:
            unfinished.setdefault(arm.name, []).extend([(arm, trial)] * (trial.stage in _SHOWN))
        for name, own in unfinished.items():
            view = self._views[name]
            running = [any(run.key in busy for run in trial.runs) for _, trial in own]
            # Those before the last one that runs are shown too, so that Optuna numbers them as we do.
            shown = max((place + 1 for place, flag in enumerate(running) if flag), default=0)
            view.unfinished = [
                _unfinished(
                    trial,
                    [outcomes[run.key] for run in trial.runs if run.key in outcomes],
                    flag,
                    view.distributions,
                )
                for (_, trial), flag in zip(own[: max(shown, len(view.begun))], running, strict=False)
            ]
            if view.unfinished:
                self._update(view, None)

    def annotate(self, results: StudyResults, but: Collection[str]) -> None:
        from cltune.analysis.report.dashboard import annotate, verdicts_by_arm

        verdicts = verdicts_by_arm(results)
        for name in (name for name in self._views if name not in but):
            self._update(
                self._views[name],
                partial(annotate, results=results, arm=name, verdicts=verdicts.get(name, "")),
            )

    def close(self) -> None:
        if any(view.has_run for view in self._views.values()) and not self._database.unreachable:
            with suppress(CltuneError):
                stop_running_trials(self._database, self._name)
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _update(self, view: "_ArmView", then: Callable[[optuna.Study], None] | None) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return self._database.attempt(partial(view.update, then))
            except Exception:  # Optuna has many errors for a study that is deleted at this very moment
                if not attempts_left or self._database.unreachable:
                    raise


class _ArmView:
    """trials: all that the arm's Optuna study should show. expected: their cells, and those to come.

    unfinished: the trials in progress, until they are written. begun: by cell, those that the study has.
    """

    def __init__(self, database: Database, storage: RDBStorage, study: StudyRow, arm: Arm) -> None:
        self.trials: list[FrozenTrial] = []
        self.expected: set[str] = set()
        self.unfinished: list[FrozenTrial] = []
        self.begun: dict[str, FrozenTrial] = {}
        self.has_run = False
        self._database, self._owner = database, study.name
        self.distributions = {
            key: distribution(arm.values(key), axis.range) for key, axis in arm.space.items()
        }
        self._storage, self._revision, self._search = storage, study.revision, arm.search
        self._name = f"{study.name}/{arm.name}"
        self._study: optuna.Study | None = None
        self._present: dict[tuple[str, TrialState], FrozenTrial] = {}
        self._identity, self._checked, self._inherited = "", 0, True

    def update(self, at_the_end: Callable[[optuna.Study], None] | None) -> None:
        # After an error what we know may be behind the database, so it is put back only on success.
        study, self._study = self._study, None
        if study is None or not self._is_ours(study):
            study = self._open()
        # Until something is new, a resumed search is only going over what the study already shows.
        new = [
            trial
            for trial in self.trials[self._checked :]
            if not _same(trial, self._present.get(_cell(trial)))
        ]
        if (new or self.unfinished or at_the_end) and self._is_stale(study, new, finished=bool(at_the_end)):
            from optuna_dashboard import get_note, save_note

            note = get_note(study)
            self._archive(study, optuna.get_all_study_names(self._storage))
            optuna.delete_study(study_name=self._name, storage=self._storage)
            study, new = self._open(), self.trials
            save_note(study, note)
        self._write(study, [*new, *self.unfinished])
        self.unfinished = []
        if at_the_end:
            on_test = any(trial.user_attrs.get("value") == ON_TEST for trial in self.trials)
            name_objectives(study, self._search.objective, on_test)
            at_the_end(study)
        self._study, self._checked = study, len(self.trials)

    def _write(self, study: optuna.Study, trials: list[FrozenTrial]) -> None:
        changed = []
        for trial in trials:
            cell, done = _cell(trial)[0], trial.state.is_finished()
            if not (before := self.begun.pop(cell, None)):
                trial._trial_id = self._storage.create_new_trial(study._study_id, trial)
            else:
                trial._trial_id = before._trial_id
                if trial.state == before.state == TrialState.RUNNING:
                    trial.datetime_start = before.datetime_start
                changed += [trial] * (
                    done or (trial.state, trial.user_attrs) != (before.state, before.user_attrs)
                )
            if done:
                self._present[_cell(trial)] = trial
            else:
                self.begun[cell], self.has_run = trial, True
        if changed:
            with self._database.engine.begin() as connection:
                for trial in changed:
                    rewrite_trial(connection, trial._trial_id, trial)

    def _is_stale(self, study: optuna.Study, new: list[FrozenTrial], finished: bool) -> bool:
        """It holds a trial that is no longer ours, cannot take ours, or would break a tie otherwise."""
        shown = [*self._present.values(), *self.begun.values()] if self._inherited else []
        self._inherited &= not (new or self.unfinished) or finished
        return (
            [side.name.lower() for side in study.directions] != directions(self._search)
            or any(_cell(trial) in self._present for trial in new)
            or any((_cell(trial)[0], TrialState.COMPLETE) in self._present for trial in self.unfinished)
            or (finished and bool(self.begun.keys() - {_cell(trial)[0] for trial in new}))
            or any(t.state != TrialState.FAIL and _cell(t)[0] not in self.expected for t in shown)
            or any(
                _kind(d) != _kind(self.distributions.get(k))
                for t in shown
                for k, d in t.distributions.items()
            )
            or (finished and self._best([*self._present.values(), *new]) != self._best(self.trials))
        )

    def _best(self, trials: list[FrozenTrial]) -> list[Any]:
        values = {_cell(trial): trial.values[0] for trial in trials if trial.state == TrialState.COMPLETE}
        return best_first(self._search.objective[0], values)[:1]

    def _is_ours(self, study: optuna.Study) -> bool:
        """SQLite gives a deleted study's id to the next one, which must not receive these trials."""
        try:
            found = self._storage.get_study_id_from_name(self._name)
            return found == study._study_id and study.user_attrs.get("identity") == self._identity
        except KeyError:
            return False

    def _open(self) -> optuna.Study:
        sides = directions(self._search)
        study = optuna.create_study(
            storage=self._storage, study_name=self._name, directions=sides, load_if_exists=True
        )
        if "identity" not in study.user_attrs:
            study.set_user_attr("revision", self._revision)
            study.set_user_attr("identity", uuid.uuid4().hex)
        self._identity, self._checked, self._inherited = study.user_attrs["identity"], 0, True
        if study.user_attrs.get(OWNER) != self._owner:
            study.set_user_attr(OWNER, self._owner)
        if len(study.directions) == len(self._search.objective) and not study.metric_names:
            name_objectives(study, self._search.objective)
        trials = study.get_trials(deepcopy=False)
        self._present = {_cell(trial): trial for trial in trials if trial.state.is_finished()}
        self.begun = {_cell(trial)[0]: trial for trial in trials if not trial.state.is_finished()}
        return study

    def _archive(self, study: optuna.Study, names: list[str]) -> None:
        storage, name = self._storage, f"{self._name} (revision {study.user_attrs.get('revision', 0)})"
        while name in names:
            other = optuna.load_study(study_name=name, storage=storage).user_attrs.get("identity")
            if other in (None, self._identity):
                optuna.delete_study(study_name=name, storage=storage)  # the copy of a process that was killed
                break
            name += " again"
        optuna.copy_study(
            from_study_name=self._name, from_storage=storage, to_storage=storage, to_study_name=name
        )


def _cell(trial: FrozenTrial) -> tuple[str, TrialState]:
    return trial.user_attrs.get("cell", ""), trial.state


def _cell_of(trial: Trial) -> str:
    return digest(sorted(run.key for run in trial.runs))


def _same(ours: FrozenTrial, theirs: FrozenTrial | None) -> bool:
    return theirs is not None and (ours.values, ours.params) == (theirs.values, theirs.params)


def _kind(distribution: BaseDistribution | None) -> Any:
    """Optuna can widen a range, but can change neither a scale nor a list of choices."""
    return getattr(distribution, "choices", (type(distribution), getattr(distribution, "log", None)))


def _frozen(trial: Trial, arm: Arm, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    statuses = [outcome.status for outcome in trial.outcomes]
    attributes: dict[str, Any] = {"cell": _cell_of(trial), "runs": len(statuses)}
    attributes |= {status: statuses.count(status) for status in ("diverged", "failed")}
    state, values, curve = TrialState.FAIL, None, {}
    if not trial.failed:
        for name in trial.outcomes[0].scores:
            if (name.startswith("val_") or name in COSTS) and all(name in o.scores for o in trial.outcomes):
                attributes[name] = fmean(outcome.scores[name] for outcome in trial.outcomes)
        if "val_faa" not in attributes:
            attributes["value"] = ON_TEST
        elif len(statuses) > 1:
            attributes["val_faa_sd"] = stdev(outcome.scores["val_faa"] for outcome in trial.outcomes)
        curves = zip(*(outcome.curve for outcome in trial.outcomes), strict=False)
        curve = {task: fmean(accuracies) for task, accuracies in enumerate(curves, start=1)}
        state = TrialState.PRUNED if trial.stage == "pruned" or trial.dropped else TrialState.COMPLETE
        values = None if state == TrialState.PRUNED else [trial.value(name) for name in arm.search.objective]
        if values and any(map(math.isnan, values)):  # another trainer did not return this score
            state, values = TrialState.FAIL, None
    frozen = optuna.trial.create_trial(
        state=state,
        values=values,
        user_attrs=attributes,
        intermediate_values=curve,
        **parameters(trial.params, distributions),
    )
    return lasting(frozen, sum(outcome.scores.get("seconds", 0.0) for outcome in trial.outcomes))


def _unfinished(
    trial: Trial, done: list[Outcome], running: bool, distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    attributes: dict[str, Any] = {
        "cell": _cell_of(trial),
        "runs": len(done),
        "runs to come": len(trial.runs) - len(done),
    }
    scored = [outcome for outcome in done if "val_faa" in outcome.scores]
    attributes |= {"val_faa": fmean(outcome.scores["val_faa"] for outcome in scored)} if scored else {}
    curves = enumerate(zip(*(outcome.curve for outcome in scored), strict=False), start=1)
    return optuna.trial.create_trial(
        state=TrialState.RUNNING if running else TrialState.WAITING,
        user_attrs=attributes,
        intermediate_values={task: fmean(accuracies) for task, accuracies in curves},
        **parameters(trial.params, distributions),
    )
