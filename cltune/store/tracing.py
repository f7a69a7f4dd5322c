"""Finds a stored run by its key, with the studies that use it and the runs that it was stacked with."""

from dataclasses import dataclass

from cltune.errors import CltuneError
from cltune.results.records import RunRecord
from cltune.store.queries import Store
from cltune.store.rows import StudyRow, TrialRow, settled


@dataclass(frozen=True)
class Traced:
    """uses: each revision that has the run, with its trials there. The first tells most about it."""

    record: RunRecord
    uses: list[tuple[StudyRow, list[TrialRow]]]

    @property
    def study(self) -> StudyRow:
        return self.uses[0][0] if self.uses else StudyRow("", 0, "", [], [])


def trace(store: Store, starts: list[str]) -> list[Traced]:
    """starts: of each run's key, enough to tell it from the others."""
    keys = list(dict.fromkeys(_whole_key(store, start) for start in starts))
    uses: dict[str, list[tuple[StudyRow, list[TrialRow]]]] = {key: [] for key in keys}
    for study in sorted(store.revisions(), key=lambda row: (not row.origin, row.origin and row.origin.begun)):
        own: dict[str, list[TrialRow]] = {}
        for trial in settled(store.trials(study, interim=True)):
            for key in uses.keys() & trial.keys:
                own.setdefault(key, []).append(trial)
        for key, trials in own.items():
            uses[key].append((study, trials))
    records = store.records(keys)
    return [Traced(records[key], uses[key]) for key in keys]


def stack_of(store: Store, record: RunRecord) -> tuple[list[RunRecord], int]:
    """The runs of its job in their order, and the most that it stacked. Only itself if one is gone."""
    if not (place := store.outcomes([record.key])[record.key].job):
        return [record], 1
    name, _, count, stack = place
    if len(keys := store.keys_of_job(name)) != count:
        return [record], 1
    records = store.records(keys)
    return [records[key] for key in keys], stack


def _whole_key(store: Store, start: str) -> str:
    found = store.keys_like(start.strip().lower()) if start.strip() and start.isprintable() else []
    if not found:
        raise CltuneError(
            f"{store.location}: there is no run {start!r}. `cltune export NAME` has the keys, under `run`."
        )
    if found[1:]:
        raise CltuneError(f"{start!r} is the start of several runs' keys. Give more of it.")
    return found[0]
