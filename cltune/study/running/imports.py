"""Stores an imported study, and shows it in the dashboard."""

import math
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import optuna
from optuna.storages import RDBStorage
from optuna_dashboard import get_note, save_note

from cltune.analysis.groups import group_arms
from cltune.analysis.report.dashboard import annotate, verdicts_by_arm
from cltune.errors import OptionError
from cltune.importing.study import Imported
from cltune.results.scores import SCORES
from cltune.results.study import ArmInfo, StudyResults
from cltune.store.location import Location
from cltune.store.optuna_tables import optuna_storage
from cltune.store.queries import Store
from cltune.study.view.optuna_trials import ON_TEST, distribution, name_objectives, parameters

# Optuna stores a trial at a time, and slowly.
MOST_TRIALS_SHOWN = 160


def store_import(imported: Imported, location: Location) -> StudyResults:
    name = imported.study.name
    with closing(Store(location, create=True)) as store, store.coordinating(name):
        if any(study.name == name and study.imported is None for study in store.latest_studies()):
            raise OptionError("--name", f"{name!r} is a study that was run here. Choose another name.")
        store.add_runs(list(imported.records.values()))
        study = store.begin_study(replace(imported.study, finished=False), imported.identity)
        store.save_trials(study, imported.trials)
        store.save_study(replace(study, finished=imported.study.finished), imported.identity)
        results = replace(imported.results(), storage=str(location), revision=study.revision)
        storage, verdicts = optuna_storage(store), verdicts_by_arm(results)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            for arm in results.arms:
                store.attempt(partial(_show, storage, results, arm, verdicts.get(arm.name, "")))
        finally:
            optuna.logging.set_verbosity(verbosity)
            storage.remove_session()
            storage.engine.dispose()
    return results


def _show(storage: RDBStorage, results: StudyResults, info: ArmInfo, verdicts: str) -> None:
    note = ""
    with suppress(KeyError):
        note = get_note(optuna.load_study(study_name=info.optuna_study, storage=storage))
        optuna.delete_study(study_name=info.optuna_study, storage=storage)
    objective = info.objectives[0]
    direction: Any = "maximize" if SCORES[objective].direction > 0 else "minimize"
    study = optuna.create_study(storage=storage, study_name=info.optuna_study, direction=direction)
    save_note(study, note)
    arms = [group.arms[0] for group in group_arms(results, only=info.name)]
    name_objectives(study, [objective], any(arm.on_test for arm in arms))
    most = max(MOST_TRIALS_SHOWN // len(results.arms) // len(arms), 5)
    shown = [
        (arm, trial, values[trial])
        for arm in arms
        for values in [arm.values(objective)]
        for trial in sorted(arm.ranking.index[:most])
    ]
    spaces = {
        key: distribution(list({arm.setting(n)[key] for arm, n, _ in shown})) for key in info.space if shown
    }
    for arm, trial, value in shown:
        attributes = {"runs": int(arm.trials.at[trial, "runs"])} | ({"value": ON_TEST} if arm.on_test else {})
        if not math.isnan(value):
            study.add_trial(
                optuna.trial.create_trial(
                    value=value, user_attrs=attributes, **parameters(arm.setting(trial), spaces)
                )
            )
    if len(shown) < (total := sum(len(arm.trials) for arm in arms)):
        verdicts += f"\n\nThe trials are the best {len(shown)} of {total:,} settings. The figures cover all."
    annotate(study, results, info.name, verdicts)
