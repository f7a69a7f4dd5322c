"""One arm's stored Optuna study. Trials are appended, and one that has ended is never changed."""

from collections.abc import Callable

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from cltune.results.scores import directions
from cltune.results.study import ArmInfo
from cltune.spec import digest
from cltune.store.optuna_studies import OWNER, REVISION, id_of, move
from cltune.store.rows import StudyRow, optuna_name
from cltune.study.optuna_trials import MARK, ON_TEST, name_objectives


class ArmStudy:
    """Its one writer. trials: by mark and in their order, as they stand now.

    It calls the storage as `Study.ask` and `tell` do. Those read every unfinished trial again at each call,
    cannot take up a given trial after a kill, and would give a pruned trial its last accuracy as a value.
    """

    def __init__(
        self, storage: RDBStorage, study: StudyRow, arm: ArmInfo, space: dict[str, BaseDistribution]
    ) -> None:
        self.space, self.trials = space, dict[str, FrozenTrial]()
        self._storage, self._objectives = storage, arm.objectives
        self._name = optuna_name(study.name, arm.name)
        self._earlier = [optuna_name(study.name, arm.name, n) for n in range(study.revision - 1, 0, -1)]
        identity = digest([arm.name, study.revision, arm.space, repr(space)])
        self._attributes = {OWNER: study.name, REVISION: f"{study.revision} {identity}"}
        self._id: int | None = None

    def write(self, then: Callable[[optuna.Study], None] | None = None, whole: bool = False) -> None:
        """Stores what is new. whole: the search has ended, so the study must hold no other trial."""
        # After an error what we know may be behind the database, so it is put back only on success.
        own, self._id = self._id, None
        if own is None or not self._is_ours(own):
            own = self._open()
        if whole and any(map(self._is_astray, self._stored)):
            own = self._open(afresh=True)
        for mark, trial in self.trials.items():
            before = self._stored.get(mark)
            if before is None or before.state == TrialState.FAIL != trial.state:
                self._trial_ids[mark] = self._storage.create_new_trial(own, trial)
            elif before.state.is_finished():
                continue
            else:
                self._tell(self._trial_ids[mark], before, trial)
            self._stored[mark] = trial
        if then:
            on_test = any(trial.user_attrs.get("value") == ON_TEST for trial in self.trials.values())
            name_objectives(self._study, self._objectives, on_test)
            then(self._study)
        self._id = own

    def _tell(self, trial_id: int, before: FrozenTrial, trial: FrozenTrial) -> None:
        for key, value in trial.user_attrs.items():
            if before.user_attrs.get(key) != value:
                self._storage.set_trial_user_attr(trial_id, key, value)
        for task, value in trial.intermediate_values.items():
            if before.intermediate_values.get(task) != value:
                self._storage.set_trial_intermediate_value(trial_id, task, value)
        if trial.state != before.state:
            self._storage.set_trial_state_values(trial_id, trial.state, trial.values)

    def _is_astray(self, mark: str) -> bool:
        """Whether a stored trial is from a path that the search has left, as when a failed run succeeds."""
        stored, ours = self._stored[mark], self.trials.get(mark)
        if stored.state == TrialState.FAIL or ours is None:
            return stored.state != TrialState.FAIL
        results = [(trial.state, trial.values, trial.user_attrs.get("runs")) for trial in (stored, ours)]
        return stored.state.is_finished() and results[0] != results[1]

    def _is_ours(self, own: int) -> bool:
        """The dashboard can delete and rename, and SQLite gives a deleted study's id to the next one."""
        return id_of(self._storage, self._name) == own and not self._is_another(own)

    def _is_another(self, own: int) -> bool:
        found = self._storage.get_study_user_attrs(own)
        return any(found.get(key, value) != value for key, value in self._attributes.items())

    def _open(self, afresh: bool = False) -> int:
        storage, sources = self._storage, self._earlier
        if (found := id_of(storage, self._name)) is not None and (afresh or self._is_another(found)):
            aside = f"{self._name} set aside"
            while id_of(storage, aside) is not None:
                aside += " again"
            move(storage, self._name, aside, self._attributes[OWNER])
            sources = [aside]
        sides = directions(self._objectives)
        self._study = optuna.create_study(
            storage=storage, study_name=self._name, directions=sides, load_if_exists=True
        )
        is_new = REVISION not in self._study.user_attrs
        sources = [name for name in sources if id_of(storage, name) is not None] if is_new else [self._name]
        if sources:
            from cltune.report.dashboard import begin_note

            begin_note(self._study, optuna.load_study(study_name=sources[0], storage=storage))
        if is_new:
            name_objectives(self._study, self._objectives)
            for key, value in self._attributes.items():
                self._study.set_user_attr(key, value)
        own = storage.get_study_id_from_name(self._name)
        self._stored = {trial.user_attrs.get(MARK, ""): trial for trial in storage.get_all_trials(own, False)}
        self._trial_ids = {
            mark: storage.get_trial_id_from_study_id_trial_number(own, trial.number)
            for mark, trial in self._stored.items()
            if not trial.state.is_finished()
        }
        return own
