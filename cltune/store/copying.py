"""Copies studies from one database to another, which serves both to merge and to pack."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from cltune.errors import CltuneError
from cltune.store.location import Location
from cltune.store.queries import Store, in_parts, keys_in_use, study_values, superseded, trial_values, upsert
from cltune.store.rows import StudyRow, TrialRow
from cltune.store.schema import runs, studies, trials
from cltune.support.files import remove_partials


@dataclass
class Copied:
    """What a merge did.

    differing: of the runs that both had, by how many points each that differs does so in its FAA.
    revisions: each that was added, with its number in the source.
    """

    added: int = 0
    shared: int = 0
    differing: list[float] = field(default_factory=list)
    revisions: list[tuple[StudyRow, int]] = field(default_factory=list)


@dataclass(frozen=True)
class _Revision:
    study: StudyRow
    identity: str
    trials: list[TrialRow]


def merge(source: Store, target: Store, names: Sequence[str] = ()) -> Copied:
    """Copies the named studies with their runs, or else everything, in one transaction."""
    wanted = list(dict.fromkeys(names)) or [study.name for study in source.latest_studies()]
    with ExitStack() as locks:
        for name in sorted(wanted):
            locks.enter_context(target.coordinating(name))
        known = {study.name for study in target.latest_studies()}
        joined = [
            pair
            for name in wanted
            for pair in _joined(_read(source, name), _read(target, name) if name in known else [])
        ]
        if names:
            used = source.transact(keys_in_use)
            keys = set().union(*(used.get(name, ()) for name in wanted))
        else:
            keys = source.transact(lambda db: set(db.execute(select(runs.c.key)).scalars()))

        def write(db: Connection) -> Copied:
            copied = Copied(revisions=[(revision.study, was) for revision, was in joined if was])
            for part in in_parts(sorted(keys)):
                _copy_runs(source.whole_runs(part), db, copied)
            for revision, _ in joined:
                upsert(db, studies, [study_values(revision.study) | {"identity": revision.identity}])
                upsert(db, trials, trial_values(revision.study, revision.trials))
            return copied

        return target.transact(write)


def pack(source: Store, names: Sequence[str], file: Path) -> Copied:
    """Writes a database with these studies alone. It appears whole or not at all."""
    for name in names:
        source.study(name)
    if file.exists():
        raise CltuneError(f"{file} exists already. Give another name with --out.")
    remove_partials([file])
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{file.name}.{uuid.uuid4().hex}.partial")
    try:
        partial.touch()
        with closing(Store(Location.of(partial), create=True, private=True)) as target:
            copied = merge(source, target, names)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    return copied


def _read(store: Store, name: str) -> list[_Revision]:
    return [
        _Revision(study, store.identity(study), store.trials(study, probes=True))
        for study in store.revisions(name)
    ]


def _joined(theirs: list[_Revision], ours: list[_Revision]) -> list[tuple[_Revision, int | None]]:
    """What to write, and for a revision that is new here, its number there."""
    if ours and (ours[0].study.imported is None) != (theirs[0].study.imported is None):
        raise CltuneError(
            f"{ours[0].study.name!r} is an imported table in one storage and a study that was run in the "
            "other. `cltune rename` one of them first."
        )
    free, count = list(ours), len(ours)
    joined: list[tuple[_Revision, int | None]] = []
    for other in theirs:
        alike = [own for own in free if own.identity == other.identity]
        same = [own for own in alike if own.study.verdict == other.study.verdict]
        related = [own for own in alike if other.study.extends(own.study) or own.study.extends(other.study)]
        if own := next(iter(same + related), None):
            free.remove(own)
            joined.append((_further(own, other), None))
        else:
            count += 1
            joined.append((replace(other, study=replace(other.study, revision=count)), other.study.revision))
    return joined


def _further(own: _Revision, other: _Revision) -> _Revision:
    """One revision that went on in two places. Each arm keeps its own trials unless the other has more."""

    def of(revision: _Revision, arm: str) -> list[TrialRow]:
        return [trial for trial in revision.trials if trial.arm == arm]

    rows = [
        row for arm in own.study.arms for row in max(of(own, arm["name"]), of(other, arm["name"]), key=len)
    ]
    study = replace(own.study, origin=own.study.origin or other.study.origin)
    if other.study.extends(own.study):
        same = own.study.verdict == other.study.verdict
        finished = other.study.finished or (same and own.study.finished)
        study = replace(study, verdict=other.study.verdict, finished=finished)
    return _Revision(study, own.identity, rows)


def _copy_runs(rows: list[dict[str, Any]], db: Connection, copied: Copied) -> None:
    """Copies runs. The first result stands, unless it is a failure or from before a correction."""
    query = select(runs).where(runs.c.key.in_([row["key"] for row in rows]))
    present = {row["key"]: dict(row) for row in db.execute(query).mappings()}
    replacing, added = [], []
    for row in rows:
        own = present.get(row["key"])
        if own is None or (own["status"] == "failed" != row["status"]):
            copied.added += 1
            added.append(row)
            continue
        copied.shared += 1
        if row["status"] == "failed" or _scores(row) == _scores(own):
            continue
        older, newer = sorted((own, row), key=_corrections)
        if _corrections(older) < _corrections(newer):  # each side's revisions go on showing their own
            added.append(older | {"key": superseded(older["key"], _corrections(newer))})
            replacing.append(newer)
        else:
            copied.differing.append(abs(_scores(row)[0] - _scores(own)[0]))
    upsert(db, runs, added, only_where=runs.c.status == "failed")
    upsert(db, runs, replacing)


def _scores(row: dict[str, Any]) -> tuple[Any, ...]:
    return row["outcome"]["scores"].get("faa", 0.0), row["status"], row["validation"], row["test"]


def _corrections(row: dict[str, Any]) -> int:
    return row["environment"].get("corrections", 0)
