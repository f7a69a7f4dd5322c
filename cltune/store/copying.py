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
from cltune.spec import CORRECTIONS, digest
from cltune.store.location import Location
from cltune.store.merged_revisions import Joined, Revision, is_one_study, joined, same_result
from cltune.store.queries import Store, in_parts, keys_in_use, study_values, superseded, trial_values, upsert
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
    studies: dict[str, Joined] = field(default_factory=dict)


@dataclass(frozen=True)
class _Twin:
    """A run of the source that the receiver has with another result. gap: between the two, in FAA."""

    key_in_source: str
    gap: float


def merge(source: Store, target: Store, names: Sequence[str] = ()) -> Copied:
    """Copies the named studies with their runs, or else everything, in one transaction."""
    wanted = list(dict.fromkeys(names)) or [study.name for study in source.latest_studies()]
    with ExitStack() as locks:
        for name in sorted(wanted):
            locks.enter_context(target.coordinating(name))
        known = {study.name for study in target.latest_studies()}
        twins: dict[str, _Twin] = {}
        plans = {}
        for name in wanted:
            theirs, ours = _read(source, name), _read(target, name) if name in known else []
            _check_name(theirs, ours, target)
            plans[name] = joined([_set_apart(one, source, target, twins) for one in theirs], ours)
        written = [revision for plan in plans.values() for revision in plan.written.values()]
        used = {key for revision in written for trial in revision.trials for key in trial.keys}
        keys = sorted(_keys(source, wanted if names else None) - _would_hide(target))

        def write(db: Connection) -> Copied:
            copied = Copied(differing=[twin.gap for twin in twins.values()], studies=plans)
            for part in in_parts(keys):
                _copy_runs(source.whole_runs(part), db, copied)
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
        rows = store.trials(study, probes=True)
        outcomes = store.outcomes((key for trial in rows for key in trial.keys), study.corrections)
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


def _set_apart(revision: Revision, source: Store, target: Store, twins: dict[str, _Twin]) -> Revision:
    """A revision of the source, with new keys for the runs that the receiver has with other results.

    Its choices and draws followed from its own results, so it must go on showing those. Adds to `twins`.
    """
    corrections = revision.study.corrections
    here, keys = target.outcomes(revision.results, corrections), {}
    for key, own in here.items():
        other = revision.results[key]
        if own.status != "failed" and not same_result(own, other):
            scores = {name: value for name, value in other.scores.items() if name not in COSTS}
            keys[key] = digest(["merged", key, other.status, scores, other.curve])
            moved = [superseded(key, later) for later in range(corrections + 1, CORRECTIONS + 1)]
            stored_as = next((one for one in moved if source.stored_keys([one])), key)
            twins[keys[key]] = _Twin(stored_as, abs(own.scores.get("faa", 0) - other.scores.get("faa", 0)))
    return revision.rekeyed(keys)


def _twin_rows(source: Store, new_keys: dict[str, str]) -> list[dict[str, Any]]:
    """Runs under their new keys, and without their stack, whose name the receiver's runs have too."""
    rows = source.whole_runs(list(new_keys))
    return [row | {"key": new_keys[row["key"]], "outcome": row["outcome"] | {"job": None}} for row in rows]


def _keys(store: Store, names: Sequence[str] | None) -> set[str]:
    """The runs of these studies, or with None every run."""
    if names is None:
        return store.transact(lambda db: set(db.execute(select(runs.c.key)).scalars()))
    used = store.transact(keys_in_use)
    return set().union(*(used.get(name, ()) for name in names))


def _would_hide(target: Store) -> set[str]:
    """The keys under which a new run would replace one that a revision from before a correction shows."""
    hiding: set[str] = set()
    for study in (study for study in target.revisions() if study.corrections < CORRECTIONS):
        keys = [key for trial in target.trials(study, probes=True) for key in trial.keys]
        for key in target.stored_keys(keys, study.corrections):
            hiding.update(superseded(key, later) for later in range(study.corrections + 1, CORRECTIONS + 1))
    return hiding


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
