"""Shows each arm's trials as an Optuna study, for optuna-dashboard.

It is a view, rebuilt from the stored runs. A study that was renamed or deleted in the dashboard comes
back whole. No test score goes in, but for the note's verdicts.

optuna-dashboard is imported late: it loads scikit-learn, and the arms should be on show before that.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from cltune.errors import CltuneError
from cltune.results.records import Outcome
from cltune.store.database import Database
from cltune.store.optuna_tables import optuna_storage, stop_running_trials
from cltune.store.rows import StudyRow
from cltune.study.search.trial import Trial
from cltune.study.view.arm_view import ArmView
from cltune.study.view.optuna_trials import MARK, finished_trial, mark_of, unfinished_trial

if TYPE_CHECKING:
    from cltune.analysis.study import StudyAnalysis
    from cltune.study.config.arm import Arm

_SHOWN = ("search", "pruned", "final")
_ATTEMPTS = 3


class Mirror:
    """Optuna's view of a study, trained or imported. spaces: by arm and searched key."""

    def __init__(
        self, database: Database, study: StudyRow, spaces: Mapping[str, dict[str, BaseDistribution]]
    ) -> None:
        self._database = database
        self._storage = optuna_storage(database)
        self._views = {
            arm["name"]: ArmView(database, self._storage, study, arm, spaces[arm["name"]])
            for arm in study.arms
        }
        self._name = study.name
        stop_running_trials(database, study.name)
        for view in self._views.values():
            self._update(view, None)

    def expect(self, trials: Sequence[tuple["Arm", Trial]]) -> None:
        for arm, trial in trials:
            self._views[arm.name].expected.add(mark_of(run.key for run in trial.runs))

    def add(self, arm: "Arm", trial: Trial) -> None:
        if trial.stage in _SHOWN:
            self.show(arm.name, [finished_trial(trial, arm, self._views[arm.name].distributions)])

    def show(self, arm: str, trials: Sequence[FrozenTrial]) -> None:
        view = self._views[arm]
        view.trials += trials
        view.expected |= {trial.user_attrs[MARK] for trial in trials}
        self._update(view, None)

    def show_progress(
        self, waiting: Sequence[tuple["Arm", Trial]], outcomes: Mapping[str, Outcome], busy: Collection[str]
    ) -> None:
        """Shows each trial that has begun, with the means of its finished runs. busy: those in training."""
        unfinished: dict[str, list[tuple[Arm, Trial]]] = {}
        for arm, trial in waiting:
            unfinished.setdefault(arm.name, []).extend([(arm, trial)] if trial.stage in _SHOWN else [])
        for name, own in unfinished.items():
            view = self._views[name]
            running = [any(run.key in busy for run in trial.runs) for _, trial in own]
            # Those before the last one that runs are shown too, so that Optuna numbers them as we do.
            shown = max((place + 1 for place, flag in enumerate(running) if flag), default=0)
            view.unfinished = [
                unfinished_trial(
                    trial,
                    [outcomes[run.key] for run in trial.runs if run.key in outcomes],
                    flag,
                    view.distributions,
                )
                for (_, trial), flag in zip(own[: max(shown, len(view.begun))], running, strict=False)
            ]
            if view.unfinished:
                self._update(view, None)

    def annotate(
        self, analysis: "StudyAnalysis", but: Collection[str] = (), remarks: Mapping[str, str] = {}
    ) -> None:
        from cltune.analysis.report.dashboard import annotate

        for name, view in self._views.items():
            if name not in but:
                self._update(
                    view, partial(annotate, analysis=analysis, name=name, remark=remarks.get(name, ""))
                )

    def close(self) -> None:
        if any(view.has_run for view in self._views.values()) and not self._database.unreachable:
            with suppress(CltuneError):
                stop_running_trials(self._database, self._name)
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _update(self, view: ArmView, then: Callable[[optuna.Study], None] | None) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return self._database.attempt(partial(view.update, then))
            except Exception:  # Optuna has many errors for a study that is deleted at this very moment
                if not attempts_left or self._database.unreachable:
                    raise
