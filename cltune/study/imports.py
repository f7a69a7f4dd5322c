"""Stores an imported study, and shows it in the dashboard."""

import math
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any

from optuna.trial import FrozenTrial, create_trial

from cltune.errors import OptionError
from cltune.importing.trials import Imported
from cltune.report.analysis import MOST_ARMS_IN_FULL, StudyAnalysis
from cltune.report.dashboard import refer_to_the_report
from cltune.results.arms import ArmRuns
from cltune.results.study import ArmInfo
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.study.optuna_trials import MARK, ON_TEST, distribution, mark_of, parameters
from cltune.study.stored_studies import stored_studies
from cltune.support.quiet import quiet_optuna

# Optuna stores a trial at a time, and slowly.
MOST_TRIALS_SHOWN = 160


def store_import(imported: Imported, location: Location) -> StudyAnalysis:
    name = imported.study.name
    with quiet_optuna(), closing(Store(location, create=True)) as store, store.coordinating(name):
        if any(study.name == name and study.imported is None for study in store.latest_studies()):
            raise OptionError("--name", f"{name!r} is a study that was run here. Choose another name.")
        store.add_runs(list(imported.records.values()))
        study = store.begin_study(replace(imported.study, finished=False), imported.identity)
        store.save_trials(study, imported.trials)
        store.save_study(replace(study, finished=imported.study.finished), imported.identity)
        analysis = StudyAnalysis(replace(imported.results(), storage=str(location), revision=study.revision))
        shown = {info.name: _best_trials(analysis, info) for info in analysis.results.arms}
        with stored_studies(store, study, {arm: space for arm, (space, _, _) in shown.items()}) as optuna:
            for arm, (_, trials, _) in shown.items():
                optuna.arms[arm].trials = {trial.user_attrs[MARK]: trial for trial in trials}
            places = {arm.info.name: at for group in analysis.groups for at, arm in enumerate(group.ranked)}
            for arm in sorted(shown, key=lambda arm: places.get(arm, math.inf))[MOST_ARMS_IN_FULL:]:
                optuna.arms.pop(arm).write(refer_to_the_report, whole=True)
            optuna.annotate(analysis, shown, {arm: remark for arm, (_, _, remark) in shown.items()})
    return analysis


def _best_trials(analysis: StudyAnalysis, info: ArmInfo) -> tuple[dict[str, Any], list[FrozenTrial], str]:
    """An arm's distributions, its best trials, and a remark if those are not all."""
    arms = [arm for group in analysis.groups for arm in group.arms if arm.info is info]
    most = max(MOST_TRIALS_SHOWN // len(analysis.results.arms) // len(arms), 5)
    shown = [(arm, number) for arm in arms for number in sorted(arm.ranking.index[:most])]
    spaces = {key: distribution(list({a.setting(n)[key] for a, n in shown})) for key in info.space if shown}
    trials, values_of = [], cache(ArmRuns.values)
    for arm, number in shown:
        keys = arm.search.loc[arm.search["trial"] == number, "run"]
        attributes = {MARK: mark_of(keys), "runs": int(arm.trials.at[number, "runs"])}
        attributes |= {"value": ON_TEST} if arm.on_test else {}
        values = [values_of(arm, objective)[number] for objective in info.objectives]
        if not any(map(math.isnan, values)):
            setting = parameters(arm.setting(number), spaces)
            trials.append(create_trial(values=values, user_attrs=attributes, **setting))
    total = sum(len(arm.trials) for arm in arms)
    remark = f"The trials are the best {len(shown)} of {total:,} settings. The figures cover all."
    return spaces, trials, remark if len(shown) < total else ""
