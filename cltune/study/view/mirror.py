"""Shows each arm's trials as an Optuna study, for optuna-dashboard.

It is a view, rebuilt from the stored runs. A study that was renamed or deleted in the dashboard comes
back whole. No test score goes in, but for the note's verdicts.

optuna-dashboard is imported late: it loads scikit-learn, and the arms should be on show before that.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from cltune.errors import CltuneError
from cltune.results.records import Outcome
from cltune.results.stages import TUNE
from cltune.store.optuna_tables import optuna_storage, remove_trials, retire_views, stop_running_trials
from cltune.store.queries import Store
from cltune.store.rows import StudyRow
from cltune.study.trial import Trial
from cltune.study.view.arm_view import ArmView
from cltune.study.view.optuna_trials import (
    DRAWS,
    MARK,
    draws_trial,
    finished_trial,
    mark_of,
    unfinished_trial,
)

if TYPE_CHECKING:
    from cltune.config.arm import Arm
    from cltune.report.analysis import StudyAnalysis

_SHOWN = ("search", "pruned", "final")
_ATTEMPTS = 3
_SHARE_FOR_NOTES = 0.05  # of a running study's time


class Mirror:
    """Optuna's view of a study, trained or imported. spaces: by arm and searched key."""

    def __init__(
        self, database: Store, study: StudyRow, spaces: Mapping[str, dict[str, BaseDistribution]]
    ) -> None:
        self._database = database
        self._storage = optuna_storage(database)
        self._views = {
            arm["name"]: ArmView(database, self._storage, study, arm, spaces[arm["name"]])
            for arm in study.arms
        }
        self._name = study.name
        self._drawn: dict[str, set[str]] = {name: set() for name in self._views}
        self._offered: tuple[StudyAnalysis, Collection[str]] | None = None
        self._next_note = 0.0
        stop_running_trials(database, study.name)
        self._remove_draws()
        database.transact(partial(retire_views, revisions=database.revisions(study.name)))
        for view in self._views.values():
            self._update(view, None)

    def expect(self, trials: Sequence[tuple["Arm", Trial]]) -> None:
        for arm, trial in trials:
            self._views[arm.name].expected.add(mark_of(run.key for run in trial.runs))
            self._drawn[arm.name].update(run.key for run in trial.runs if trial.stage not in (None, *TUNE))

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
        unfinished: dict[str, list[Trial]] = {name: [] for name in self._views}
        for arm, trial in waiting:
            unfinished[arm.name].append(trial)
        for name, view in self._views.items():
            own = [trial for trial in unfinished[name] if trial.stage in _SHOWN]
            running = [any(run.key in busy for run in trial.runs) for trial in own]
            # Those before the last one that runs are shown too, so that Optuna numbers them as we do.
            shown = max((place + 1 for place, flag in enumerate(running) if flag), default=0)
            view.unfinished = [
                unfinished_trial(
                    trial,
                    [outcomes[run.key] for run in trial.runs if run.key in outcomes],
                    flag,
                    view.distributions,
                )
                for trial, flag in zip(own[: max(shown, len(view.begun))], running, strict=False)
            ]
            to_come = sum(key not in outcomes for key in self._drawn[name])
            if to_come or DRAWS in view.begun:
                view.unfinished.append(draws_trial(len(self._drawn[name]) - to_come, to_come))
            if view.unfinished:
                self._update(view, None)
        if self._offered and time.monotonic() >= self._next_note:
            self._annotate(*self._offered, {})

    def offer(self, analysis: "StudyAnalysis", but: Collection[str]) -> None:
        """The study so far, for the notes and plots. They are written only if something is then trained."""
        self._offered = analysis, but

    def annotate(
        self, analysis: "StudyAnalysis", but: Collection[str] = (), remarks: Mapping[str, str] = {}
    ) -> None:
        """Ends the views, with their notes and plots."""
        self._remove_draws()
        self._annotate(analysis, but, remarks, final=True)

    def _annotate(
        self, analysis: "StudyAnalysis", but: Collection[str], remarks: Mapping[str, str], final: bool = False
    ) -> None:
        from cltune.report.dashboard import annotate

        start = time.monotonic()
        for name, view in self._views.items():
            if name not in but:
                write = partial(annotate, analysis=analysis, name=name, remark=remarks.get(name, ""))
                self._update(view, write, final)
        self._offered, self._next_note = None, start + (time.monotonic() - start) / _SHARE_FOR_NOTES

    def _remove_draws(self) -> None:
        self._database.transact(partial(remove_trials, mark=(MARK, DRAWS), study=self._name))
        for view in self._views.values():
            view.begun.pop(DRAWS, None)

    def close(self) -> None:
        if any(view.has_run for view in self._views.values()) and not self._database.unreachable:
            with suppress(CltuneError):
                stop_running_trials(self._database, self._name)
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _update(
        self, view: ArmView, then: Callable[[optuna.Study], None] | None, final: bool = False
    ) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return self._database.attempt(partial(view.update, then, final))
            except Exception:  # Optuna has many errors for a study that is deleted at this very moment
                if not attempts_left or self._database.unreachable:
                    raise
