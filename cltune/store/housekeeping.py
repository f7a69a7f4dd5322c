"""Renames and removes studies. Each change is one transaction, so a kill leaves all of it or none."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from json import dumps

from sqlalchemy import Connection, select, text

from cltune.errors import CltuneError
from cltune.store.optuna_studies import remove_studies, rename_studies
from cltune.store.queries import Store, in_parts, study_values
from cltune.store.rows import StudyRow, TrialRow
from cltune.store.schema import runs, studies, trials


def rename(store: Store, name: str, new: str) -> None:
    with store.coordinating(name), store.coordinating(new):
        revisions = store.revisions(name)
        if any(study.name == new for study in store.latest_studies()):
            raise CltuneError(f"{store.location}: there is a study {new!r} already.")

        def write(db: Connection) -> None:
            for study in revisions:
                own = studies.c.name == name, studies.c.revision == study.revision
                db.execute(studies.update().where(*own).values(study_values(_named(study, new))))
            db.execute(trials.update().where(trials.c.study == name).values(study=new))

        rename_studies(store, revisions, new)  # first, as `run` rebuilds them
        store.transact(write)
        with suppress(OSError):  # without them, unfinished runs only start again
            store.location.folder("checkpoints", name).rename(store.location.folder("checkpoints", new))
        shutil.rmtree(store.location.folder("reports", name), ignore_errors=True)


def _named(study: StudyRow, name: str) -> StudyRow:
    """Its file gives the old name, so the command that repeats it needs one more override."""
    kept = [override for override in study.overrides if not override.startswith("name=")]
    override = [f"name={dumps(name, ensure_ascii=False)}"] if study.imported is None else []
    return replace(study, name=name, overrides=kept + override)


def own_runs(store: Store, name: str) -> tuple[set[str], set[str]]:
    """The stored runs that only this study uses, and those that another uses too."""
    store.study(name)
    own, others = store.transact(lambda db: _divided(db, name))
    stored = store.stored_keys(own)
    return stored - others, stored & others


def remove(store: Store, name: str) -> int:
    """Returns the number of runs that went with it."""

    def write(db: Connection) -> tuple[set[str], int]:
        # A study records its trials before it looks for their runs, and must do so before or after all this.
        locking = "LOCK TABLE cltune_trials IN EXCLUSIVE MODE"
        db.execute(text("BEGIN IMMEDIATE" if store.location.sqlite_file else locking))
        own, others = _divided(db, name)
        db.execute(studies.delete().where(studies.c.name == name))
        db.execute(trials.delete().where(trials.c.study == name))
        parts = in_parts(sorted(own - others))
        return own - others, sum(db.execute(runs.delete().where(runs.c.key.in_(p))).rowcount for p in parts)

    with store.coordinating(name):
        remove_studies(store, store.revisions(name))  # first, as `run` rebuilds them
        keys, count = store.transact(write)
        location = store.location
        for key in keys:
            if re.fullmatch("[0-9a-f]{32}", key):  # someone else's database could hold a path instead
                location.model_file(key).unlink(missing_ok=True)
                location.log_file(key).unlink(missing_ok=True)
        for kind in ("checkpoints", "reports", "running"):
            shutil.rmtree(location.folder(kind, name), ignore_errors=True)
    return count


def _divided(db: Connection, name: str) -> tuple[set[str], set[str]]:
    used: dict[str, set[str]] = {}
    for study, content in db.execute(select(trials.c.study, trials.c.content)):
        used.setdefault(study, set()).update(TrialRow(**content).keys)
    return used.pop(name, set()), set().union(*used.values())
