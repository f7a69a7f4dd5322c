"""Copies studies from one database to another, which serves both to merge and to pack."""

import shlex
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from cltune.errors import CltuneError
from cltune.results.scores import COSTS
from cltune.spec import digest
from cltune.store.corrections import moved_key
from cltune.store.location import Location
from cltune.store.merged_revisions import MergePlan, Revision, is_one_study, plan_merge, same_result
from cltune.store.queries import Store, in_parts, study_values, trial_values, upsert
from cltune.store.schema import runs, studies, trials
from cltune.support.files import remove_partials


@dataclass
class Copied:
    """What a merge did.

    differing: of the runs that both had, by how many points each that differs does so in its FAA.
    studies: by name, what became of its revisions.
    """

    added: int = 0
    shared: int = 0
    differing: list[float] = field(default_factory=list)
    studies: dict[str, MergePlan] = field(default_factory=dict)


@dataclass(frozen=True)
class _Twin:
    """A run of the source that the receiver has with another result. gap: between the two, in FAA."""

    key_in_source: str
    gap: float


def merge(source: Store, target: Store, names: Sequence[str] = ()) -> Copied:
    """Copies the named studies with their runs, or else everything, in one transaction."""
    wanted = list(dict.fromkeys(names)) or [study.name for study in source.latest_studies()]
    moves = {key: moved_key(key) for key in source.faults}  # as the source's own migration would
    with ExitStack() as locks:
        for name in sorted(wanted):
            locks.enter_context(target.coordinating(name))
        known = {study.name for study in target.latest_studies()}
        twins: dict[str, _Twin] = {}
        plans, keys = {}, set() if names else _all_keys(source)
        for name in wanted:
            theirs, ours = _read(source, name), _read(target, name) if name in known else []
            _check_name(theirs, ours, target)
            keys.update(key for one in theirs for trial in one.trials for key in trial.keys)
            plans[name] = plan_merge([_set_apart(one, moves, target, twins) for one in theirs], ours)
        written = [revision for plan in plans.values() for revision in plan.written.values()]
        used = {key for revision in written for trial in revision.trials for key in trial.keys}

        def write(db: Connection) -> Copied:
            copied = Copied(differing=[twin.gap for twin in twins.values()], studies=plans)
            for part in in_parts(sorted(keys)):
                rows = [row | {"key": moves.get(row["key"], row["key"])} for row in source.whole_runs(part)]
                _copy_runs(rows, db, copied)
            for part in in_parts(sorted(used & twins.keys())):
                upsert(db, runs, _twin_rows(source, {twins[key].key_in_source: key for key in part}))
            for revision in written:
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


def _read(store: Store, name: str) -> list[Revision]:
    revisions = []
    for study in store.revisions(name):
        rows = store.trials(study, interim=True)
        outcomes = store.outcomes(key for trial in rows for key in trial.keys)
        results = {key: outcome for key, outcome in outcomes.items() if outcome.status != "failed"}
        revisions.append(Revision(study, store.identity(study), rows, results))
    return revisions


def _check_name(theirs: list[Revision], ours: list[Revision], target: Store) -> None:
    if ours and not is_one_study(theirs, ours):
        name = ours[0].study.name
        rename = shlex.join(["cltune", "rename", name, "NEW", "--storage", str(target.location)])
        raise CltuneError(
            f"each storage has a study {name!r}, and they share no revision and no study file. Give one of "
            f"them another name first, as with: {rename}"
        )


def _set_apart(revision: Revision, moves: dict[str, str], target: Store, twins: dict[str, _Twin]) -> Revision:
    """A revision of the source, with new keys for the runs that the receiver has with other results.

    Its choices and draws followed from its own results, so it must go on showing those. Adds to `twins`.
    """
    keys = {key: moves.get(key, key) for key in revision.results}
    here = target.outcomes(keys.values())
    for key, other in revision.results.items():
        own = here.get(keys[key])
        if own and own.status != "failed" and not same_result(own, other):
            scores = {name: value for name, value in other.scores.items() if name not in COSTS}
            keys[key] = digest(["merged", keys[key], other.status, scores, other.curve])
            twins[keys[key]] = _Twin(key, abs(own.scores.get("faa", 0) - other.scores.get("faa", 0)))
    return revision.rekeyed(keys)


def _twin_rows(source: Store, new_keys: dict[str, str]) -> list[dict[str, Any]]:
    """Runs under their new keys, and without their stack, whose name the receiver's runs have too."""
    rows = source.whole_runs(list(new_keys))
    return [row | {"key": new_keys[row["key"]], "outcome": row["outcome"] | {"job": None}} for row in rows]


def _all_keys(store: Store) -> set[str]:
    return store.transact(lambda db: set(db.execute(select(runs.c.key)).scalars()))


def _copy_runs(rows: list[dict[str, Any]], db: Connection, copied: Copied) -> None:
    """Copies runs. As everywhere, the first result stands, unless it is a failure."""
    query = select(runs.c.key, runs.c.status).where(runs.c.key.in_([row["key"] for row in rows]))
    present = {row.key: row.status for row in db.execute(query)}
    added = [
        row for row in rows if row["key"] not in present or present[row["key"]] == "failed" != row["status"]
    ]
    copied.added += len(added)
    copied.shared += len(rows) - len(added)
    upsert(db, runs, added, only_where=runs.c.status == "failed")
