"""Reading and writing runs, studies and trials."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cache, cached_property
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Row, Table, bindparam, select
from sqlalchemy.dialects import postgresql, sqlite

from cltune.errors import CltuneError, suggest
from cltune.results.records import Outcome, Place, RunRecord, TaskTrace
from cltune.store.corrections import find_faults, follow_earlier_moves
from cltune.store.database import Database
from cltune.store.rows import StudyRow, TrialRow
from cltune.store.schema import runs, studies, trials

_KEYS_AT_ONCE = 500
# What a record reports is kept in the outcome's scores.
_FIELDS = [field.name for field in fields(RunRecord) if field.name != "reported"]
_adapter: Any = cache(TypeAdapter)
Stored = TypeVar("Stored")


class Store(Database):
    @cached_property
    def faults(self) -> dict[str, str]:
        """By key, the runs that the migration will set aside. Only a database opened for reading has any."""
        return self.transact(find_faults) if self.outdated else {}

    def add_runs(self, records: Sequence[RunRecord], places: Mapping[str, Place] | None = None) -> None:
        """The first stored result wins. Only a failure is replaced."""
        rows = [
            {name: getattr(record, name) for name in _FIELDS}
            | {"seed": str(record.seed), "outcome": vars(Outcome.of(record, (places or {}).get(record.key)))}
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

    def outcomes(self, keys: Iterable[str]) -> dict[str, Outcome]:
        return {row.key: Outcome(**row.outcome) for row in self._runs(["outcome"], keys)}

    def matrices(self, keys: Iterable[str]) -> dict[str, list[list[float]]]:
        """The test accuracy matrices."""
        return {row.key: row.test for row in self._runs(["test"], keys)}

    def records(self, keys: Iterable[str]) -> dict[str, RunRecord]:
        found = {}
        for row in self._runs([*_FIELDS[1:], "outcome"], keys):
            stored = {name: getattr(row, name) for name in _FIELDS}
            stored |= {"seed": int(row.seed), "traces": [TaskTrace(**trace) for trace in row.traces]}
            found[row.key] = RunRecord(**stored, reported=row.outcome["scores"])
        return found

    def stored_keys(self, keys: Iterable[str]) -> set[str]:
        return {row.key for row in self._runs(["status"], keys)}

    def keys_like(self, start: str) -> list[str]:
        query = select(runs.c.key).where(runs.c.key.startswith(start, autoescape=True)).limit(2)
        return self.transact(lambda db: list(db.execute(query).scalars()))

    def keys_of_job(self, name: str) -> list[str]:
        """In their order within it."""
        query = select(runs.c.key, runs.c.outcome).where(runs.c.outcome["job", 0].as_string() == name)
        rows = self.transact(lambda db: db.execute(query).all())
        return [row.key for row in sorted(rows, key=lambda row: row.outcome["job"])]

    def whole_runs(self, keys: Sequence[str]) -> list[dict[str, Any]]:
        """The rows as they are, checked, for another database."""
        query = select(runs).where(runs.c.key.in_(keys)).order_by(runs.c.key)
        rows = self.transact(lambda db: [dict(row) for row in db.execute(query).mappings()])
        for row in rows:
            self._checked(Outcome, row["outcome"])
            self._checked(RunRecord, row)
        return rows

    def begin_study(self, study: StudyRow, identity: str) -> StudyRow:
        """Goes on with the latest revision if nothing of that would be dropped, and otherwise adds one."""
        latest = next((other for other in self.latest_studies() if other.name == study.name), None)
        if latest and self.identity(latest) == identity and study.extends(latest):
            study = replace(study, revision=latest.revision)
            if study.origin and (first := latest.origin):  # a start that trains nothing must not redate it
                study = replace(
                    study, origin=replace(study.origin, libraries=first.libraries, begun=first.begun)
                )
        else:
            study = replace(study, revision=latest.revision + 1 if latest else 1)
        self.save_study(study, identity)
        return study

    def save_study(self, study: StudyRow, identity: str) -> None:
        self._upsert(studies, [study_values(study) | {"identity": identity}])

    def identity(self, study: StudyRow) -> str:
        own = studies.c.name == study.name, studies.c.revision == study.revision
        return self.transact(lambda db: db.execute(select(studies.c.identity).where(*own)).scalar_one())

    def revisions(self, name: str | None = None) -> list[StudyRow]:
        """Of one study or of all, the earliest first."""
        query = select(studies.c.definition).order_by(studies.c.name, studies.c.revision)
        query = query if name is None else query.where(studies.c.name == name)
        rows = self.transact(lambda db: db.execute(query).scalars().all())
        if name is not None and not rows:
            names = [study.name for study in self.latest_studies()]
            raise CltuneError(f"{self.location}: there is no study {name!r}. {suggest(name, names)}")
        return [self._checked(StudyRow, row) for row in rows]

    def latest_studies(self) -> list[StudyRow]:
        return list({study.name: study for study in self.revisions()}.values())

    def study(self, name: str, revision: int | None = None) -> StudyRow:
        found = self.revisions(name)
        if revision is not None and not 1 <= revision <= len(found):
            raise CltuneError(f"--revision: the study {name!r} has revisions 1 to {len(found)}.")
        return found[(revision or 0) - 1]

    def save_trials(self, study: StudyRow, rows: Sequence[TrialRow]) -> None:
        self._upsert(trials, trial_values(study, rows))

    def trim_trials(self, study: StudyRow, arm: str, count: int) -> None:
        """A search takes another path once a failed run succeeds. The runs of the old path stay."""
        stale = trials.delete().where(*self._of(study), trials.c.arm == arm, trials.c.number >= count)
        self.transact(lambda db: db.execute(stale))

    def trials(self, study: StudyRow, interim: bool = False) -> list[TrialRow]:
        query = select(trials.c.content).where(*self._of(study))
        query = query if interim else query.where(trials.c.number >= 0)
        found = self.transact(lambda db: db.execute(query).scalars().all())
        places = {arm["name"]: place for place, arm in enumerate(study.arms)}
        rows = [self._checked(TrialRow, row) for row in found]
        if self.outdated:
            rows = self.transact(lambda db: follow_earlier_moves(db, rows, study.corrections))
        return sorted(rows, key=lambda row: (places[row.arm], row.number))

    def _of(self, study: StudyRow) -> list[Any]:
        return [trials.c.study == study.name, trials.c.revision == study.revision]

    def _checked(self, kind: type[Stored], content: Any) -> Stored:
        try:
            return _adapter(kind).validate_python(content)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, (kind.__name__, *fault["loc"])))
            raise CltuneError(f"{self.location}: it is damaged at {place}: {fault['msg']}.") from None

    def _runs(self, columns: list[str], keys: Iterable[str]) -> Iterator[Row[Any]]:
        for part in in_parts(list(dict.fromkeys(keys))):
            query = select(runs.c.key, *runs.c[tuple(columns)]).where(runs.c.key.in_(part))
            yield from self.transact(lambda db, query=query: db.execute(query).all())  # type: ignore[misc]

    def _upsert(self, table: Table, rows: list[dict[str, Any]], only_where: Any = None) -> None:
        if rows:
            self.transact(lambda db: upsert(db, table, rows, only_where))


def upsert(connection: Connection, table: Table, rows: list[dict[str, Any]], only_where: Any = None) -> None:
    insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
    changes = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    if rows:
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=list(table.primary_key), set_=changes, where=only_where
            ),
            rows,
        )


def study_values(study: StudyRow) -> dict[str, Any]:
    return {"name": study.name, "revision": study.revision, "definition": asdict(study)}


def trial_values(study: StudyRow, rows: Sequence[TrialRow]) -> list[dict[str, Any]]:
    owner = {"study": study.name, "revision": study.revision}
    return [owner | {"arm": row.arm, "number": row.number, "content": vars(row)} for row in rows]


def in_parts(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    return (keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE))
