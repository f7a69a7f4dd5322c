"""Shows each arm's finished trials as an Optuna study, for optuna-dashboard.

It is a view, rebuilt from the stored runs. A study that was renamed or deleted in the dashboard comes
back at the next start, and no trial is ever left running. No test score goes in.
"""

import json
from collections.abc import Sequence
from functools import partial
from statistics import fmean, stdev
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from cltune.analysis.dashboard import annotate
from cltune.results import StudyResults
from cltune.spec import digest
from cltune.store.database import Database
from cltune.store.optuna_tables import optuna_storage
from cltune.store.rows import StudyRow
from cltune.study.arm import Arm
from cltune.study.search import directions
from cltune.study.trial import Trial

_SHOWN = ("search", "pruned", "final")


class Mirror:
    def __init__(self, database: Database, study: StudyRow, arms: Sequence[Arm]) -> None:
        self._database, self._row, self._arms = database, study, arms
        self._storage = optuna_storage(database)
        self._distributions = {arm.name: {key: _distribution(arm, key) for key in arm.space} for arm in arms}
        self._open: dict[str, tuple[optuna.Study, set[tuple[str, TrialState]]]] = {}

    def add(self, arm: Arm, trial: Trial) -> None:
        if trial.stage in _SHOWN:
            self._with_study(arm, partial(_add_once, _frozen(trial, arm, self._distributions[arm.name])))

    def annotate(self, results: StudyResults) -> None:
        for arm in self._arms:
            self._with_study(arm, lambda study, _, name=arm.name: annotate(study, results, name))

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _with_study(self, arm: Arm, work: Any) -> None:
        def attempt() -> None:
            # After an error the cache may be behind the database, so it is put back only on success.
            opened = self._open.pop(arm.name, None)
            if opened is None or not self._still_there(opened[0]):
                opened = self._study(arm)
            work(*opened)
            self._open[arm.name] = opened

        try:
            self._database.attempt(attempt)
        except KeyError:  # deleted in the dashboard at this very moment
            self._database.attempt(attempt)

    def _still_there(self, study: optuna.Study) -> bool:
        """SQLite gives a deleted study's id to the next one, which must not receive these trials."""
        try:
            return self._storage.get_study_id_from_name(study.study_name) == study._study_id
        except KeyError:
            return False

    def _study(self, arm: Arm) -> tuple[optuna.Study, set[tuple[str, TrialState]]]:
        name = f"{self._row.name}/{arm.name}"
        # Optuna can widen a range, but can change neither a scale nor a list of choices.
        kinds = {
            key: getattr(d, "choices", [type(d).__name__, getattr(d, "log", None)])
            for key, d in self._distributions[arm.name].items()
        }
        identity = digest([arm.identity(), kinds])
        create = partial(
            optuna.create_study, storage=self._storage, study_name=name, directions=directions(arm.search)
        )
        study = create(load_if_exists=True)
        attributes = study.user_attrs
        if attributes.get("identity") != identity:
            if study.get_trials(deepcopy=False):
                self._archive(name, f"{name} (revision {attributes.get('revision', 0)})")
            if attributes or study.get_trials(deepcopy=False):
                optuna.delete_study(study_name=name, storage=self._storage)
                study = create()
            study.set_user_attr("revision", self._row.revision)
            study.set_user_attr("identity", identity)
        trials = study.get_trials(deepcopy=False)
        return study, {(trial.user_attrs.get("cell", ""), trial.state) for trial in trials}

    def _archive(self, name: str, archive: str) -> None:
        if archive in optuna.get_all_study_names(
            self._storage
        ):  # half a copy, from a process that was killed
            optuna.delete_study(study_name=archive, storage=self._storage)
        storage = self._storage
        optuna.copy_study(
            from_study_name=name, from_storage=storage, to_storage=storage, to_study_name=archive
        )


def _add_once(frozen: FrozenTrial, study: optuna.Study, present: set[tuple[str, TrialState]]) -> None:
    if (cell := (frozen.user_attrs["cell"], frozen.state)) not in present:
        study.add_trial(frozen)
        present.add(cell)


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
