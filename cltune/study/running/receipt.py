"""Tells that nothing has changed since a study's last whole start, which then need not be gone over again."""

import contextlib
from dataclasses import asdict, replace
from pathlib import Path

import cltune
from cltune.spec import digest
from cltune.store.optuna_tables import views_in_brief
from cltune.store.queries import Store
from cltune.store.rows import StudyRow
from cltune.support.files import write_atomically


class Receipt:
    """A hash of all that a start goes by, in a file beside the report. row, identity: from `study_row`."""

    def __init__(self, store: Store, row: StudyRow, identity: str) -> None:
        self._store, self._name = store, row.name
        self._file = store.location.folder("reports", row.name) / "receipt"
        undated = replace(row, origin=row.origin and replace(row.origin, begun=""))
        installed = max(path.stat().st_mtime_ns for path in Path(cltune.__file__).parent.rglob("*.py"))
        self._asked = [asdict(undated), identity, installed]

    def holds(self) -> bool:
        with contextlib.suppress(OSError):
            return self._file.read_bytes() == self._state()
        return False

    def write(self) -> None:
        with contextlib.suppress(OSError):  # the next start then only takes longer
            write_atomically(self._file, self._state())

    def covers(self, file: Path) -> bool:
        """Whether a file was made from the study as it is now."""
        with contextlib.suppress(OSError):
            return file.stat().st_mtime_ns > self._file.stat().st_mtime_ns
        return False

    def _state(self) -> bytes:
        store, stored = self._store, list[object]()
        for study in (study for study in store.latest_studies() if study.name == self._name):
            trials = store.trials(study, probes=True)
            outcomes = store.outcomes(key for trial in trials for key in trial.keys)
            stored = [asdict(study), list(map(vars, trials)), {k: vars(v) for k, v in outcomes.items()}]
            stored.append(views_in_brief(store, study))
        return digest([self._asked, stored]).encode()
