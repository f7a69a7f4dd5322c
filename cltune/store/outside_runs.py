"""Reads the runs of other trainers in the light of each other. See `outside.peers`."""

from collections.abc import Iterable, Sequence
from operator import methodcaller

from cltune.outside.peers import reconciled, surely_cut_short
from cltune.results.conditions import condition_text
from cltune.results.records import Outcome, RunRecord
from cltune.results.study import ArmInfo
from cltune.store.queries import Store
from cltune.store.rows import StudyRow, TrialRow
from cltune.store.schema import runs


class OutsideRuns:
    """One revision's runs of other trainers. What is stored stays as it came, since studies share runs."""

    def __init__(self, store: Store, study: StudyRow) -> None:
        self._store = store
        arms = [ArmInfo(**arm) for arm in study.arms] if study.imported is None else []
        self._conditions = {arm.name: condition_text(arm.condition) for arm in arms if not arm.built_in}
        self._records: dict[str, RunRecord] = {}

    def changed(self, trials: Iterable[TrialRow]) -> dict[str, RunRecord]:
        """By key, the runs of these trials that read otherwise than they are stored."""
        places: dict[tuple[str, str], dict[str, list[str]]] = {}
        for trial in (trial for trial in trials if trial.arm in self._conditions and trial.number >= 0):
            arms = places.setdefault((self._conditions[trial.arm], trial.benchmark), {})
            arms.setdefault(trial.arm, []).extend(trial.keys)
        keys = (key for arms in places.values() for own in arms.values() for key in own)
        self._records |= self._store.records(key for key in keys if key not in self._records)
        changed: dict[str, RunRecord] = {}
        for arms in places.values():
            changed |= reconciled([self._stored(own) for own in arms.values()])
        return changed

    def store_failures(self, changed: dict[str, RunRecord]) -> None:
        """Marks as failed the runs that are cut short in any study, so that they are tried again."""
        for key in sorted(surely_cut_short(list(self._records.values())) & changed.keys()):
            record = self._records[key] = changed[key]
            values = {name: getattr(record, name) for name in ("status", "validation", "test", "error")}
            update = runs.update().where(runs.c.key == key).values(outcome=vars(Outcome.of(record)), **values)
            self._store.transact(methodcaller("execute", update))

    def _stored(self, keys: Sequence[str]) -> list[RunRecord]:
        return [self._records[key] for key in keys if key in self._records]
