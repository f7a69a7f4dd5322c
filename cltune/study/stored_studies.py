"""Asks and tells the stored Optuna studies of a revision, and keeps their notes.

optuna-dashboard is imported late: it loads scikit-learn, and the arms should be on show before that.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import TrialState

from cltune.errors import CltuneError
from cltune.results.records import Outcome
from cltune.results.study import ArmInfo
from cltune.spec import Order
from cltune.store.optuna_studies import archive_earlier, optuna_storage, stop_running_trials
from cltune.store.queries import Store
from cltune.store.rows import StudyRow
from cltune.study.arm_study import ArmStudy
from cltune.study.optuna_trials import finished_trial, mark_of, unfinished_trial
from cltune.study.trial import Trial

if TYPE_CHECKING:
    from cltune.config.arm import Arm
    from cltune.report.analysis import StudyAnalysis

_SHOWN = ("search", "pruned", "final")
_DRAWN = ("confirm", "verdict", "robustness")
_ATTEMPTS = 3
_SHARE_FOR_NOTES = 0.05  # of a running study's time


@contextmanager
def stored_studies(
    store: Store, study: StudyRow, spaces: Mapping[str, dict[str, BaseDistribution]]
) -> Iterator["StoredStudies"]:
    """spaces: by arm and searched key. The caller holds the study's lock, so nothing is truly running."""
    revisions = store.revisions(study.name)

    def retire() -> None:
        for name in archive_earlier(storage, revisions):
            from cltune.report.dashboard import mark_as_earlier

            mark_as_earlier(optuna.load_study(study_name=name, storage=storage))

    with optuna_storage(store) as storage:
        stop = partial(stop_running_trials, storage, revisions)
        store.attempt(stop)
        store.attempt(retire)
        arms = (ArmInfo(**arm) for arm in study.arms)
        try:
            yield StoredStudies(store, {a.name: ArmStudy(storage, study, a, spaces[a.name]) for a in arms})
        finally:
            if not store.unreachable:
                with suppress(CltuneError):
                    store.attempt(stop)


class StoredStudies:
    """By arm. A trial is Running from when a run of it is first trained, and is told once it has outcomes."""

    def __init__(self, store: Store, arms: dict[str, ArmStudy]) -> None:
        self._store, self.arms = store, arms
        self._asked: dict[Trial, tuple[Arm, str]] = {}  # with its arm and mark
        # By arm, the trials not yet told, each with its present step.
        self._open: dict[str, dict[Trial, Trial]] = defaultdict(dict)
        # By arm, the runs of each draw.
        self._draws: dict[str, dict[tuple[int, Order], set[str]]] = defaultdict(lambda: defaultdict(set))
        self._counted: dict[str, str] = {}
        self._offered: StudyAnalysis | None = None
        self._next_note = 0.0
        for name in arms:
            self._write(name)

    def ask(self, steps: Sequence[tuple["Arm", Trial]]) -> None:
        for arm, step in steps:
            if (trial := step.part_of or step).stage in _SHOWN:
                self._asked.setdefault(trial, (arm, mark_of(run.key for run in trial.runs)))
                self._open[arm.name][trial] = step
            for run in step.runs if step.stage in _DRAWN else ():
                self._draws[arm.name][run.seed, run.order].add(run.key)

    def tell(self, outcomes: Mapping[str, Outcome], busy: Collection[str] = ()) -> None:
        """Stores how far the trials and the draws have come. busy: the runs in training."""
        for name in self.arms:
            if self._advance(name, outcomes, busy):
                self._write(name)
            done = [keys <= outcomes.keys() for keys in self._draws[name].values()]
            if done and (count := f"{sum(done)} of {len(done)}") != self._counted.get(name):
                self._write(name, partial(optuna.Study.set_user_attr, key="fresh draws", value=count))
                self._counted[name] = count
        if busy and self._offered and time.monotonic() >= self._next_note:
            self.annotate(self._offered)

    def offer(self, analysis: "StudyAnalysis") -> None:
        """The study so far, for the notes and plots. They are written only if something is then trained."""
        self._offered = analysis

    def annotate(
        self, analysis: "StudyAnalysis", whole: Collection[str] = (), remarks: Mapping[str, str] = {}
    ) -> None:
        """Writes the notes and plots. whole: the arms whose search has ended."""
        from cltune.report.dashboard import annotate

        start = time.monotonic()
        for trial, (arm, mark) in self._asked.items():
            if arm.name in whole:  # a run of another trainer may have turned out to be cut short
                self.arms[arm.name].trials[mark] = finished_trial(trial, arm, mark, self.arms[arm.name].space)
        for name in self.arms:
            note = partial(annotate, analysis=analysis, name=name, remark=remarks.get(name, ""))
            self._write(name, note, name in whole)
        self._offered, self._next_note = None, start + (time.monotonic() - start) / _SHARE_FOR_NOTES

    def _advance(self, name: str, outcomes: Mapping[str, Outcome], busy: Collection[str]) -> bool:
        """Whether a trial has changed. Those before one that has begun wait, to keep their order."""
        study, steps, changed = self.arms[name], self._open[name], False
        training = {trial for trial, step in steps.items() if any(run.key in busy for run in step.runs)}
        begun = (
            n
            for n, t in enumerate(steps, 1)
            if t.outcomes or t in training or self._asked[t][1] in study.trials
        )
        for trial, step in list(islice(steps.items(), max(begun, default=0))):
            arm, mark = self._asked[trial]
            before = study.trials.get(mark)
            if trial.outcomes:
                now = finished_trial(trial, arm, mark, study.space)
                del steps[trial]
            else:
                done = [outcomes[run.key] for run in trial.runs if step is trial and run.key in outcomes]
                running = trial in training or (before is not None and before.state == TrialState.RUNNING)
                now = unfinished_trial(trial, done, running, mark, study.space)
            changed |= before is None or (before.state, before.user_attrs) != (now.state, now.user_attrs)
            study.trials[mark] = now
        return changed

    def _write(
        self, name: str, then: Callable[[optuna.Study], None] | None = None, whole: bool = False
    ) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return self._store.attempt(partial(self.arms[name].write, then, whole))
            except Exception:  # Optuna has many errors for a study that is deleted at this very moment
                if not attempts_left or self._store.unreachable:
                    raise
