"""Reading and writing runs, studies and trials."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from operator import methodcaller
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, exists, select
from sqlalchemy.dialects import postgresql, sqlite

from cltune.errors import CltuneError, suggest
from cltune.records import Outcome, RunRecord, TaskTrace
from cltune.spec import CORRECTIONS, digest
from cltune.store.database import Database
from cltune.store.rows import StudyRow, TrialRow
from cltune.store.schema import runs, studies, trials

_KEYS_AT_ONCE = 500
# What a record reports is kept in the outcome's scores.
_FIELDS = [field.name for field in fields(RunRecord) if field.name != "reported"]


def _superseded(key: str, correction: int) -> str:
    return digest([key, correction]) if correction else key


class Store(Database):
    def add_runs(self, records: Sequence[RunRecord]) -> None:
        """The first stored result wins. Only a failure is replaced."""
        rows = [
            {name: getattr(record, name) for name in _FIELDS}
            | {"seed": str(record.seed), "outcome": vars(Outcome.of(record))}
            | {"traces": [vars(trace) for trace in record.traces]}
            | {"error": record.error and record.error.replace("\0", "").encode(errors="replace").decode()}
            # In one order everywhere, or two studies that share runs could deadlock.
            for record in sorted(records, key=lambda record: record.key)
        ]
        self._upsert(runs, rows, only_where=runs.c.status == "failed")

    def add_scores(self, outcomes: Mapping[str, Outcome]) -> None:
        """For scores that came into being after these runs were stored."""
        update = runs.update().where(runs.c.key == bindparam("run")).values(outcome=bindparam("scored"))
        if rows := [{"run": key, "scored": vars(outcomes[key])} for key in sorted(outcomes)]:
            self.transact(lambda db: db.execute(update, rows))

    def supersede(self, keys: Iterable[str]) -> None:
        """Moves runs that a correction has made wrong to where only earlier revisions look for them."""
        for key in keys:
            new, taken = _superseded(key, CORRECTIONS), runs.alias()
            if (model := self.location.model_file(key)).exists():
                model.replace(self.location.model_file(new))
            move = runs.update().where(runs.c.key == key, ~exists().where(taken.c.key == new)).values(key=new)
            self.transact(methodcaller("execute", move))

    def outcomes(self, keys: Iterable[str], corrections: int = CORRECTIONS) -> dict[str, Outcome]:
        return {key: Outcome(**row.outcome) for key, row in self._runs(["outcome"], keys, corrections)}

    def matrices(self, keys: Iterable[str], corrections: int = CORRECTIONS) -> dict[str, list[list[float]]]:
        """The test accuracy matrices."""
        return {key: row.test for key, row in self._runs(["test"], keys, corrections)}

    def records(self, keys: Iterable[str], corrections: int = CORRECTIONS) -> dict[str, RunRecord]:
        found = {}
        for key, row in self._runs([*_FIELDS[1:], "outcome"], keys, corrections):
            stored = {name: getattr(row, name) for name in _FIELDS}
            stored |= {
                "key": key,
                "seed": int(row.seed),
                "traces": [TaskTrace(**trace) for trace in row.traces],
            }
            found[key] = RunRecord(**stored, reported=row.outcome["scores"])
        return found

    def begin_study(self, study: StudyRow, identity: str) -> StudyRow:
        """Goes on with the latest revision if it has this identity, and otherwise adds one."""
        query = select(studies.c.revision, studies.c.identity).where(studies.c.name == study.name)
        latest = self.transact(lambda db: db.execute(query.order_by(studies.c.revision.desc())).first())
        study = replace(study, revision=latest.revision + (latest.identity != identity) if latest else 1)
        self.save_study(study, identity)
        return study

    def save_study(self, study: StudyRow, identity: str) -> None:
        row = {
            "name": study.name,
            "revision": study.revision,
            "identity": identity,
            "definition": vars(study),
        }
        self._upsert(studies, [row])

    def latest_studies(self) -> list[StudyRow]:
        query = select(studies.c.name, studies.c.definition).order_by(studies.c.name, studies.c.revision)
        rows = self.transact(lambda db: db.execute(query).all())
        return list({row.name: StudyRow(**row.definition) for row in rows}.values())

    def study(self, name: str, revision: int | None = None) -> StudyRow:
        query = select(studies.c.definition).where(studies.c.name == name).order_by(studies.c.revision)
        found = [StudyRow(**row) for row in self.transact(lambda db: db.execute(query).scalars().all())]
        if not found:
            names = [study.name for study in self.latest_studies()]
            raise CltuneError(f"{self.location}: there is no study {name!r}. {suggest(name, names)}")
        if revision is not None and not 1 <= revision <= len(found):
            raise CltuneError(f"--revision: the study {name!r} has revisions 1 to {len(found)}.")
        return found[(revision or 0) - 1]

    def save_trials(self, study: StudyRow, rows: Sequence[TrialRow]) -> None:
        owner = {"study": study.name, "revision": study.revision}
        self._upsert(trials, [owner | {"arm": r.arm, "number": r.number, "content": vars(r)} for r in rows])

    def trim_trials(self, study: StudyRow, arm: str, count: int) -> None:
        """A search takes another path once a failed run succeeds. The runs of the old path stay."""
        stale = trials.delete().where(*self._of(study), trials.c.arm == arm, trials.c.number >= count)
        self.transact(lambda db: db.execute(stale))

    def trials(self, study: StudyRow) -> list[TrialRow]:
        query = select(trials.c.content).where(*self._of(study))
        rows = [TrialRow(**row) for row in self.transact(lambda db: db.execute(query).scalars().all())]
        places = {arm["name"]: place for place, arm in enumerate(study.arms)}
        return sorted(rows, key=lambda row: (places[row.arm], row.number))

    def _of(self, study: StudyRow) -> list[Any]:
        return [trials.c.study == study.name, trials.c.revision == study.revision]

    def _runs(
        self, columns: list[str], keys: Iterable[str], corrections: int
    ) -> Iterator[tuple[str, Row[Any]]]:
        """A key may come again, with the run that it stood for after so many corrections."""
        distinct = list(dict.fromkeys(keys))
        for later in (0, *range(CORRECTIONS, corrections, -1)):
            for start in range(0, len(distinct), _KEYS_AT_ONCE):
                wanted = {_superseded(key, later): key for key in distinct[start : start + _KEYS_AT_ONCE]}
                query = select(runs.c.key, *runs.c[tuple(columns)]).where(runs.c.key.in_(wanted))
                rows = self.transact(lambda db, query=query: db.execute(query).all())  # type: ignore[misc]
                yield from ((wanted[row.key], row) for row in rows)

    def _upsert(self, table: Table, rows: list[dict[str, Any]], only_where: Any = None) -> None:
        def write(connection: Connection) -> None:
            insert = sqlite.insert(table) if self.location.sqlite_file else postgresql.insert(table)
            changes = {
                column.name: insert.excluded[column.name] for column in table.c if not column.primary_key
            }
            keys = list(table.primary_key)
            connection.execute(
                insert.on_conflict_do_update(index_elements=keys, set_=changes, where=only_where), rows
            )

        if rows:
            self.transact(write)
