"""The Optuna studies in the same database: one for each arm of each revision."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from sqlalchemy import event

from cltune.store.database import Database
from cltune.store.rows import StudyRow, optuna_name

if TYPE_CHECKING:
    from optuna.storages import RDBStorage

# The attribute of an Optuna study that names the cltune study. It survives a renaming in the dashboard.
OWNER = "cltune study"
# Its number, and a hash of the search. The dashboard shows only five attributes at a time.
REVISION = "revision"
# A system attribute: the ids that it had before it was moved.
_FORMER_IDS = "cltune:former ids"


@contextmanager
def optuna_storage(database: Database) -> Iterator["RDBStorage"]:
    from optuna.storages import RDBStorage

    def connect() -> RDBStorage:
        with database.setting_up():
            url = database.location.url.render_as_string(hide_password=False)
            return RDBStorage(url, engine_kwargs=database.engine_options)

    storage = database.attempt(connect)
    if database.has_log:
        # Optuna commits each attribute. What a loss of power takes from the log, the next start tells again.
        storage.engine.dispose()
        event.listen(storage.engine, "connect", lambda db, _: db.execute("PRAGMA synchronous=NORMAL"))
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def id_of(storage: "RDBStorage", name: str) -> int | None:
    with suppress(KeyError):
        return storage.get_study_id_from_name(name)
    return None


def _names_of(storage: "RDBStorage", revisions: Sequence[StudyRow]) -> list[str]:
    """A study's Optuna studies. Those from an early cltune have no owner, and are known by their names."""
    name = revisions[0].name
    arms = {f"{name}/{arm['name']}" for study in revisions for arm in study.arms}
    return [
        found.study_name
        for found in storage.get_all_studies()
        if found.user_attrs.get(OWNER) == name
        or (
            OWNER not in found.user_attrs
            and re.sub(r" \(revision \d+\)( again)*$", "", found.study_name) in arms
        )
    ]


def in_brief(database: Database, study: StudyRow) -> list[object]:
    """For each arm, how many trials it has, and how many parts of notes and graphs."""

    def counts(arm: str) -> list[int]:
        own = id_of(storage, optuna_name(study.name, arm))
        return [] if own is None else [storage.get_n_trials(own), len(storage.get_study_system_attrs(own))]

    with optuna_storage(database) as storage:
        return database.attempt(lambda: [counts(arm["name"]) for arm in study.arms])


def stop_running_trials(storage: "RDBStorage", revisions: Sequence[StudyRow]) -> None:
    """They wait, until the study is run again."""
    from optuna.trial import TrialState

    for name in _names_of(storage, revisions):
        with suppress(KeyError):  # it has just been deleted in the dashboard
            own = storage.get_study_id_from_name(name)
            for trial in storage.get_all_trials(own, deepcopy=False, states=(TrialState.RUNNING,)):
                trial_id = storage.get_trial_id_from_study_id_trial_number(own, trial.number)
                storage.set_trial_state_values(trial_id, TrialState.WAITING)


def move(storage: "RDBStorage", name: str, new: str, owner: str) -> None:
    """Optuna renames by copying. If that is cut short, it can be repeated."""
    import optuna
    from optuna_dashboard import get_note, save_note

    with suppress(KeyError):
        optuna.delete_study(study_name=new, storage=storage)
    optuna.copy_study(from_study_name=name, from_storage=storage, to_storage=storage, to_study_name=new)
    old, copy = (optuna.load_study(study_name=own, storage=storage) for own in (name, new))

    def trial(study: optuna.Study, number: int) -> optuna.Trial:
        own = storage.get_study_id_from_name(study.study_name)
        return optuna.Trial(study, storage.get_trial_id_from_study_id_trial_number(own, number))

    for number in range(len(old.get_trials(deepcopy=False))):
        if note := get_note(trial(old, number)):  # it is kept under the trial's id, which is not copied
            save_note(trial(copy, number), note)
    copy.set_user_attr(OWNER, owner)
    before, now = map(storage.get_study_id_from_name, (name, new))
    former = storage.get_study_system_attrs(before).get(_FORMER_IDS, [])
    storage.set_study_system_attr(now, _FORMER_IDS, [*former, before])
    optuna.delete_study(study_name=name, storage=storage)


def present_id(storage: "RDBStorage", own: int) -> int:
    """The id of the study that has or had this one."""
    with suppress(KeyError):
        storage.get_study_name_from_id(own)
        return own
    moved = (found for found in storage.get_all_studies() if own in found.system_attrs.get(_FORMER_IDS, ()))
    return next((storage.get_study_id_from_name(found.study_name) for found in moved), own)


def archive_earlier(storage: "RDBStorage", revisions: Sequence[StudyRow]) -> Iterator[str]:
    """Frees the arms' names for the latest revision. Yields the new name of each study that it moves."""
    *earlier, latest = revisions
    last_seen = {arm["name"]: study.revision for study in earlier for arm in study.arms}
    for arm, last in last_seen.items():
        if (own := id_of(storage, name := optuna_name(latest.name, arm))) is None:
            continue
        attributes = storage.get_study_user_attrs(own)
        mark = attributes.get(REVISION)
        # Before format 5 it was a number, that of the revision which began the study.
        revision = int(mark.split()[0]) if isinstance(mark, str) else max(mark or 0, last)
        if revision != latest.revision:
            new = optuna_name(latest.name, arm, revision)
            # Only a copy that was cut short may be written over.
            while (taken := id_of(storage, new)) is not None and storage.get_study_user_attrs(
                taken
            ) != attributes:
                new += " again"
            move(storage, name, new, latest.name)
            yield new


def rename_studies(database: Database, revisions: Sequence[StudyRow], new: str) -> None:
    def rename() -> None:
        name = revisions[0].name
        for own in _names_of(storage, revisions):
            if own.startswith(f"{name}/"):
                move(storage, own, new + own.removeprefix(name), new)
            else:  # the user has named it
                storage.set_study_user_attr(storage.get_study_id_from_name(own), OWNER, new)

    with optuna_storage(database) as storage:
        database.attempt(rename)


def remove_studies(database: Database, revisions: Sequence[StudyRow]) -> None:
    def remove() -> None:
        for name in _names_of(storage, revisions):
            storage.delete_study(storage.get_study_id_from_name(name))

    with optuna_storage(database) as storage:
        database.attempt(remove)
