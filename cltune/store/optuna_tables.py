"""Optuna's own tables, in the same database.

Its interface commits once for each attribute, and can neither date a trial nor set a running one back. Nor
can it rename a study in place or remove a trial. So those things are done in SQL.
"""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import Connection, DateTime, column, inspect, table, text

from cltune.store.database import Database
from cltune.store.rows import StudyRow

if TYPE_CHECKING:
    from optuna.storages import RDBStorage
    from optuna.trial import FrozenTrial

# The attribute of an Optuna study that names the cltune study. It survives a renaming in the dashboard.
OWNER = "cltune study"
_OWNED = "SELECT study_id FROM study_user_attributes WHERE key = :key AND value_json = :name"
_RENAME = text("UPDATE studies SET study_name = :name WHERE study_id = :id")
_TRIALS = table(
    "trials", column("trial_id"), column("datetime_start", DateTime), column("datetime_complete", DateTime)
)


def rewrite_trial(connection: Connection, trial_id: int, trial: "FrozenTrial") -> None:
    """Everything but its number and its parameters."""
    attributes = [(key, json.dumps(value)) for key, value in trial.user_attrs.items()]
    rows: dict[tuple[str, str], list[tuple[object, ...]]] = {
        ("trial_user_attributes", "key, value_json"): [*attributes],
        ("trial_intermediate_values", "step, intermediate_value, intermediate_value_type"): [
            (*point, "FINITE") for point in trial.intermediate_values.items()
        ],
        ("trial_values", "objective, value, value_type"): [
            (*value, "FINITE") for value in enumerate(trial.values or ())
        ],
    }
    for (name, columns), values in rows.items():
        target = table(name, *map(column, ["trial_id", *columns.split(", ")]))
        connection.execute(target.delete().where(target.c.trial_id == trial_id))
        if values:
            connection.execute(target.insert().values([(trial_id, *row) for row in values]))
    connection.execute(
        text(f"UPDATE trials SET state = '{trial.state.name}' WHERE trial_id = :id"), {"id": trial_id}
    )
    dates = {"datetime_start": trial.datetime_start, "datetime_complete": trial.datetime_complete}
    connection.execute(_TRIALS.update().where(_TRIALS.c.trial_id == trial_id).values(dates))


def stop_running_trials(database: Database, study: str) -> None:
    """They wait, until the study is run again."""
    stop = text(f"UPDATE trials SET state = 'WAITING' WHERE state = 'RUNNING' AND study_id IN ({_OWNED})")
    values = {"key": OWNER, "name": json.dumps(study)}
    if not database.read_only:
        database.transact(lambda db: inspect(db).has_table("trials") and db.execute(stop, values))


def remove_trials(connection: Connection, mark: tuple[str, str], study: str) -> None:
    """Those of a study's views that have an attribute of this value, and nothing but attributes."""
    found = text(
        "SELECT trial_id FROM trial_user_attributes JOIN trials USING (trial_id) WHERE key = :mark AND "
        f"value_json = :value AND study_id IN ({_OWNED})"
    )
    values = {"key": OWNER, "name": json.dumps(study), "mark": mark[0], "value": json.dumps(mark[1])}
    for number in connection.execute(found, values).scalars().all():
        for name in ("trial_user_attributes", "trial_system_attributes", "trials"):
            target = table(name, column("trial_id"))
            connection.execute(target.delete().where(target.c.trial_id == number))


def retire_views(connection: Connection, revisions: Sequence[StudyRow]) -> None:
    """Renames the views of the arms that the latest revision no longer has, so that none looks current."""
    last = {f"{study.name}/{arm['name']}": study.revision for study in revisions for arm in study.arms}
    views = _views(connection, revisions)
    for number, view in views.items():
        if last.get(view, revisions[-1].revision) < revisions[-1].revision:
            name = f"{view} (removed after revision {last[view]})"
            while name in views.values():
                name += " again"
            connection.execute(_RENAME, {"id": number, "name": name})


def views_in_brief(database: Database, study: StudyRow) -> list[object]:
    """The names of its views, with their numbers of trials and of the rows that hold notes and graphs."""
    counts = [
        text(f"SELECT COUNT(*) FROM {name} WHERE study_id = :id")
        for name in ("trials", "study_system_attributes")
    ]
    return database.transact(
        lambda db: [
            [view, *(db.execute(count, {"id": number}).scalar_one() for count in counts)]
            for number, view in sorted(_views(db, [study]).items())
        ]
    )


def rename_views(connection: Connection, revisions: Sequence[StudyRow], new: str) -> None:
    """In place, so that the notes and graphs stay."""
    name, views = revisions[0].name, _views(connection, revisions)
    for number, view in views.items():
        if view.startswith(f"{name}/"):
            values = {"id": number, "name": new + view.removeprefix(name)}
            connection.execute(_RENAME, values)
    if views:
        owner = text(
            "UPDATE study_user_attributes SET value_json = :new WHERE key = :key AND value_json = :old"
        )
        connection.execute(owner, {"key": OWNER, "old": json.dumps(name), "new": json.dumps(new)})


def remove_views(database: Database, revisions: Sequence[StudyRow]) -> None:
    if views := database.transact(lambda db: _views(db, revisions)):
        storage = optuna_storage(database)
        try:
            for number in views:
                database.attempt(partial(storage.delete_study, number))
        finally:
            storage.remove_session()
            storage.engine.dispose()


def _views(connection: Connection, revisions: Sequence[StudyRow]) -> dict[int, str]:
    """By id, the names of a study's Optuna studies, those of earlier revisions included."""
    if not inspect(connection).has_table("studies"):
        return {}
    name = revisions[0].name
    arms = {f"{name}/{arm['name']}" for study in revisions for arm in study.arms}
    query = text(
        "SELECT studies.study_id, study_name, value_json FROM studies LEFT JOIN study_user_attributes AS own "
        "ON own.study_id = studies.study_id AND own.key = :key"
    )
    return {
        number: view
        for number, view, owner in connection.execute(query, {"key": OWNER})
        if (
            owner == json.dumps(name)
            if owner
            else re.sub(r" \((removed after )?revision \d+\)( again)*$", "", view) in arms
        )
    }


def optuna_storage(database: Database) -> "RDBStorage":
    from optuna.storages import RDBStorage

    def connect() -> RDBStorage:
        with database.setting_up():
            url = database.location.url.render_as_string(hide_password=False)
            return RDBStorage(url, engine_kwargs=database.engine_options)

    return database.attempt(connect)
