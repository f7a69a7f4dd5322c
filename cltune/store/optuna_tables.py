"""Optuna's own tables, in the same database."""

from optuna.storages import RDBStorage

from cltune.store.database import Database


def optuna_storage(database: Database) -> RDBStorage:
    def connect() -> RDBStorage:
        with database.setting_up():
            url = database.location.url.render_as_string(hide_password=False)
            return RDBStorage(url, engine_kwargs=database.engine_options)

    return database.attempt(connect)
