"""Tells that nothing has changed since a study's last whole start, which then need not be gone over again."""

import contextlib
import hashlib
from dataclasses import asdict, replace
from pathlib import Path

import cltune
from cltune.spec import digest
from cltune.store.optuna_studies import in_brief
from cltune.store.queries import Store
from cltune.store.rows import StudyRow
from cltune.support.files import write_atomically


class Stamp:
    """A hash of all that a start goes by, in a file beside the report. row, identity: from `study_row`."""

    def __init__(self, store: Store, row: StudyRow, identity: str) -> None:
        self._store, self._name = store, row.name
        self._file = store.location.folder("reports", row.name) / "stamp"
        undated = replace(row, origin=row.origin and replace(row.origin, begun="", reads=()))
        self._asked = [asdict(undated), identity, _installed()]

    def holds(self) -> bool:
        with contextlib.suppress(OSError):
            return self._file.read_bytes() == self._state()
        return False

    def write(self) -> None:
        with contextlib.suppress(OSError):  # the next start then only takes longer
            write_atomically(self._file, self._state())

    def covers(self, page: Path) -> bool:
        """Whether this very page was made from the study as it is now."""
        with contextlib.suppress(OSError):
            return page.with_name("page-stamp").read_bytes() == self._with(page)
        return False

    def cover(self, page: Path) -> None:
        with contextlib.suppress(OSError):
            write_atomically(page.with_name("page-stamp"), self._with(page))

    def _with(self, page: Path) -> bytes:
        return self._file.read_bytes() + hashlib.sha256(page.read_bytes()).hexdigest().encode()

    def _state(self) -> bytes:
        store, stored = self._store, list[object]()
        for study in (study for study in store.latest_studies() if study.name == self._name):
            trials = store.trials(study, interim=True)
            outcomes = store.outcomes(key for trial in trials for key in trial.keys)
            stored = [asdict(study), list(map(vars, trials)), {k: vars(v) for k, v in outcomes.items()}]
            stored.append(in_brief(store, study))
        return digest([self._asked, stored]).encode()


def _installed() -> str:
    """A hash of cltune's own code and templates."""
    files = (path for path in Path(cltune.__file__).parent.rglob("*.*") if "__pycache__" not in path.parts)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
