"""Keeps one arm's Optuna study equal to the trials that it should show."""

import uuid
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from cltune.results.ranking import best_first
from cltune.results.scores import directions
from cltune.store.database import Database
from cltune.store.optuna_tables import OWNER, rewrite_trial
from cltune.store.rows import StudyRow
from cltune.study.view.optuna_trials import DRAWS, MARK, ON_TEST, name_objectives


class ArmView:
    """The one writer of an arm's Optuna study.

    trials: all that it should show. expected: their marks, and those to come.
    unfinished: the trials in progress, until they are written. begun: by mark, those that the study has.
    """

    def __init__(
        self,
        database: Database,
        storage: RDBStorage,
        study: StudyRow,
        arm: dict[str, Any],
        distributions: dict[str, BaseDistribution],
    ) -> None:
        self.trials: list[FrozenTrial] = []
        self.expected = {DRAWS}
        self.unfinished: list[FrozenTrial] = []
        self.begun: dict[str, FrozenTrial] = {}
        self.has_run = False
        self._database, self._owner = database, study.name
        self.distributions, self._objectives = distributions, arm["objectives"]
        self._sides = directions(self._objectives)
        self._storage, self._revision, self._name = storage, study.revision, arm["optuna_study"]
        self._study: optuna.Study | None = None
        self._present: dict[tuple[str, TrialState], FrozenTrial] = {}
        self._identity, self._checked, self._inherited = "", 0, True
        self._id = -1
        self._trial_ids: dict[str, int] = {}  # by mark

    def update(self, annotate: Callable[[optuna.Study], None] | None, final: bool) -> None:
        """final: it has been given every trial."""
        # After an error what we know may be behind the database, so it is put back only on success.
        study, self._study = self._study, None
        if study is None or not self._is_ours(study):
            study = self._open()
        # Until something is new, a resumed search is only going over what the study already shows.
        new = [
            trial
            for trial in self.trials[self._checked :]
            if not _same(trial, self._present.get(_marked(trial)))
        ]
        if (new or self.unfinished or final) and self._is_stale(study, new, finished=final):
            from optuna_dashboard import get_note, save_note

            note = get_note(study)
            self._archive(study, optuna.get_all_study_names(self._storage))
            optuna.delete_study(study_name=self._name, storage=self._storage)
            study, new = self._open(), self.trials
            save_note(study, note)
        self._write([*new, *self.unfinished])
        self.unfinished = []
        if annotate:
            on_test = any(trial.user_attrs.get("value") == ON_TEST for trial in self.trials)
            name_objectives(study, self._objectives, on_test)
            annotate(study)
        self._study, self._checked = study, len(self.trials)

    def _write(self, trials: list[FrozenTrial]) -> None:
        changed = []
        for trial in trials:
            mark, done = _marked(trial)[0], trial.state.is_finished()
            if not (before := self.begun.pop(mark, None)):
                self._trial_ids[mark] = self._storage.create_new_trial(self._id, trial)
            else:
                if trial.state == before.state == TrialState.RUNNING:
                    trial.datetime_start = before.datetime_start
                if done or (trial.state, trial.user_attrs) != (before.state, before.user_attrs):
                    changed.append((self._trial_ids[mark], trial))
            if done:
                self._present[_marked(trial)] = trial
            else:
                self.begun[mark], self.has_run = trial, True
        if changed:
            with self._database.engine.begin() as connection:
                for trial_id, trial in changed:
                    rewrite_trial(connection, trial_id, trial)

    def _is_stale(self, study: optuna.Study, new: list[FrozenTrial], finished: bool) -> bool:
        """It holds a trial that is no longer ours, cannot take ours, or would break a tie otherwise."""
        shown = [*self._present.values(), *self.begun.values()] if self._inherited else []
        self._inherited &= not (new or self.unfinished) or finished
        return (
            [side.name.lower() for side in study.directions] != self._sides
            or any(_marked(trial) in self._present for trial in new)
            or any((_marked(trial)[0], TrialState.COMPLETE) in self._present for trial in self.unfinished)
            or (finished and bool(self.begun.keys() - {_marked(trial)[0] for trial in new}))
            or any(t.state != TrialState.FAIL and _marked(t)[0] not in self.expected for t in shown)
            or any(
                _kind(d) != _kind(self.distributions.get(k))
                for t in shown
                for k, d in t.distributions.items()
            )
            or (finished and self._best([*self._present.values(), *new]) != self._best(self.trials))
        )

    def _best(self, trials: list[FrozenTrial]) -> list[Any]:
        values = {_marked(trial): trial.values[0] for trial in trials if trial.state == TrialState.COMPLETE}
        return best_first(self._objectives[0], values)[:1]

    def _is_ours(self, study: optuna.Study) -> bool:
        """SQLite gives a deleted study's id to the next one, which must not receive these trials."""
        try:
            found = self._storage.get_study_id_from_name(self._name)
            return found == self._id and study.user_attrs.get("identity") == self._identity
        except KeyError:
            return False

    def _open(self) -> optuna.Study:
        study = optuna.create_study(
            storage=self._storage, study_name=self._name, directions=self._sides, load_if_exists=True
        )
        self._id = self._storage.get_study_id_from_name(self._name)
        if "identity" not in study.user_attrs:
            study.set_user_attr("revision", self._revision)
            study.set_user_attr("identity", uuid.uuid4().hex)
        self._identity, self._checked, self._inherited = study.user_attrs["identity"], 0, True
        if study.user_attrs.get(OWNER) != self._owner:
            study.set_user_attr(OWNER, self._owner)
        if len(study.directions) == len(self._objectives) and not study.metric_names:
            name_objectives(study, self._objectives)
        trials = study.get_trials(deepcopy=False)
        self._present = {_marked(trial): trial for trial in trials if trial.state.is_finished()}
        self.begun = {_marked(trial)[0]: trial for trial in trials if not trial.state.is_finished()}
        self._trial_ids = {
            mark: self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.number)
            for mark, trial in self.begun.items()
        }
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


def _marked(trial: FrozenTrial) -> tuple[str, TrialState]:
    return trial.user_attrs.get(MARK, ""), trial.state


def _same(ours: FrozenTrial, theirs: FrozenTrial | None) -> bool:
    return theirs is not None and (ours.values, ours.params) == (theirs.values, theirs.params)


def _kind(distribution: BaseDistribution | None) -> Any:
    """Optuna can widen a range, but can change neither a scale nor a list of choices."""
    return getattr(distribution, "choices", (type(distribution), getattr(distribution, "log", None)))
