"""Shows each arm's finished trials as an Optuna study, for optuna-dashboard.

It is a view, rebuilt from the stored runs. A study that was renamed or deleted in the dashboard comes
back whole, and no trial is ever left running. No test score goes in.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from cltune.analysis.report.dashboard import annotate
from cltune.results import StudyResults
from cltune.spec import digest
from cltune.store.database import Database
from cltune.store.optuna_tables import optuna_storage
from cltune.store.rows import StudyRow
from cltune.study.config.arm import Arm
from cltune.study.search.samplers import directions
from cltune.study.search.trial import Trial

_SHOWN = ("search", "pruned", "final")
_ATTEMPTS = 3


class Mirror:
    def __init__(self, database: Database, study: StudyRow, arms: Sequence[Arm]) -> None:
        self._database = database
        self._storage = optuna_storage(database)
        self._views = {arm.name: _ArmView(self._storage, study, arm) for arm in arms}

    def add(self, arm: Arm, trial: Trial) -> None:
        if trial.stage in _SHOWN:
            view = self._views[arm.name]
            view.trials.append(_frozen(trial, arm, view.distributions))
            self._update(view, lambda _: None)

    def annotate(self, results: StudyResults) -> None:
        for name, view in self._views.items():
            self._update(view, partial(annotate, results=results, arm=name))

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _update(self, view: "_ArmView", then: Callable[[optuna.Study], None]) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return self._database.attempt(partial(view.update, then))
            except Exception:  # Optuna has many errors for a study that is deleted at this very moment
                if not attempts_left or self._database.unreachable:
                    raise


class _ArmView:
    """trials: all that the arm's Optuna study should show."""

    def __init__(self, storage: RDBStorage, study: StudyRow, arm: Arm) -> None:
        self.trials: list[FrozenTrial] = []
        self.distributions = {key: _distribution(arm, key) for key in arm.space}
        self._storage, self._revision = storage, study.revision
        self._name, self._directions = arm.optuna_study(study.name), directions(arm.search)
        # Optuna can widen a range, but can change neither a scale nor a list of choices.
        kinds = {
            key: getattr(d, "choices", [type(d).__name__, getattr(d, "log", None)])
            for key, d in self.distributions.items()
        }
        self._identity = digest([self._name, arm.identity(), kinds])
        self._study: optuna.Study | None = None
        self._present: set[tuple[str, TrialState]] = set()
        self._checked = 0

    def update(self, then: Callable[[optuna.Study], None]) -> None:
        # After an error what we know may be behind the database, so it is put back only on success.
        study, self._study = self._study, None
        if study is None or not self._is_ours(study):
            study = self._open()
            self._present, self._checked = set(map(_cell, study.get_trials(deepcopy=False))), 0
        for trial in self.trials[self._checked :]:
            if _cell(trial) not in self._present:
                study.add_trial(trial)
                self._present.add(_cell(trial))
        then(study)
        self._study, self._checked = study, len(self.trials)

    def _is_ours(self, study: optuna.Study) -> bool:
        """SQLite gives a deleted study's id to the next one, which must not receive these trials."""
        try:
            found = self._storage.get_study_id_from_name(self._name)
            return found == study._study_id and study.user_attrs.get("identity") == self._identity
        except KeyError:
            return False

    def _open(self) -> optuna.Study:
        storage, names = self._storage, optuna.get_all_study_names(self._storage)
        if self._name in names:
            study = optuna.load_study(study_name=self._name, storage=storage)
            if study.user_attrs.get("identity") == self._identity:
                return study
            if study.get_trials(deepcopy=False):
                self._archive(study, names)
            optuna.delete_study(study_name=self._name, storage=storage)
        study = optuna.create_study(storage=storage, study_name=self._name, directions=self._directions)
        study.set_user_attr("revision", self._revision)
        study.set_user_attr("identity", self._identity)
        return study

    def _archive(self, study: optuna.Study, names: list[str]) -> None:
        storage, attributes = self._storage, study.user_attrs
        name = f"{self._name} (revision {attributes.get('revision', 0)})"
        while name in names:
            other = optuna.load_study(study_name=name, storage=storage).user_attrs.get("identity")
            if "identity" in attributes and other in (None, attributes["identity"]):
                optuna.delete_study(study_name=name, storage=storage)  # the copy of a process that was killed
                break
            name += " again"
        optuna.copy_study(
            from_study_name=self._name, from_storage=storage, to_storage=storage, to_study_name=name
        )


def _cell(trial: FrozenTrial) -> tuple[str, TrialState]:
    return trial.user_attrs.get("cell", ""), trial.state


def _distribution(arm: Arm, key: str) -> BaseDistribution:
    values, span = arm.values(key), arm.space[key].range
    if not all(type(value) in (int, float) for value in values):
        return CategoricalDistribution(sorted(map(_label, values)))
    low, high = min(values), max(values)
    log = span.log if span else low > 0
    if all(type(value) is int for value in values):
        return IntDistribution(low, high, log=log)
    return (
        FloatDistribution(min(low, span.low), max(high, span.high), log=log)
        if span
        else FloatDistribution(low, high, log=log)
    )


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _frozen(trial: Trial, arm: Arm, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    statuses = [outcome.status for outcome in trial.outcomes]
    attributes: dict[str, Any] = {
        "cell": digest(sorted(run.key for run in trial.runs)),
        "runs": len(statuses),
    }
    attributes |= {status: statuses.count(status) for status in ("diverged", "failed")}
    state, values, curve = TrialState.FAIL, None, {}
    if not trial.failed:
        for name in trial.outcomes[0].scores:
            if name.startswith("val_") or name in ("seconds", "steps"):
                attributes[name] = fmean(outcome.scores[name] for outcome in trial.outcomes)
        if len(statuses) > 1:
            attributes["val_faa_sd"] = stdev(outcome.scores["val_faa"] for outcome in trial.outcomes)
        curves = zip(*(outcome.curve for outcome in trial.outcomes), strict=True)
        curve = {task: fmean(accuracies) for task, accuracies in enumerate(curves, start=1)}
        state = TrialState.PRUNED if trial.stage == "pruned" else TrialState.COMPLETE
        values = None if trial.stage == "pruned" else [trial.value(name) for name in arm.search.objective]
    used = {key: distributions[key] for key in trial.params}
    params = {
        k: _label(v) if isinstance(used[k], CategoricalDistribution) else v for k, v in trial.params.items()
    }
    return optuna.trial.create_trial(
        state=state,
        values=values,
        params=params,
        distributions=used,
        user_attrs=attributes,
        intermediate_values=curve,
    )
