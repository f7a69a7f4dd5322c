"""cltune's tables, and their version. No row refers to Optuna's, so the dashboard cannot orphan one."""

from collections.abc import Callable

from sqlalchemy import JSON, Boolean, Column, Connection, Integer, MetaData, String, Table, Text, inspect

from cltune.errors import CltuneError

VERSION = 5
# Each takes the tables from its version to the next, in the transaction that records the change.
# None stands for a format that only adds optional fields, so that the one before can be read as it is.
MIGRATIONS: dict[int, Callable[[Connection], None] | None] = {1: None, 2: None, 3: None, 4: None}

metadata = MetaData()

versions = Table(
    "cltune_version", metadata, Column("version", Integer, primary_key=True, autoincrement=False)
)

# `outcome` is a `records.Outcome`. The columns after it are the rest of a `records.RunRecord`.
runs = Table(
    "cltune_runs",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("status", String(16), nullable=False),
    Column("outcome", JSON, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("seed", String(20), nullable=False),
    Column("order", Text, nullable=False),
    Column("class_order", JSON, nullable=False),
    Column("task_identity", Boolean, nullable=False),
    Column("fingerprint", String(32), nullable=False),
    Column("validation", JSON, nullable=False),
    Column("test", JSON, nullable=False),
    Column("environment", JSON, nullable=False),
    Column("error", Text),
    Column("traces", JSON, nullable=False),
)

# A study gets a new revision whenever its file asks for something else.
studies = Table(
    "cltune_studies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("revision", Integer, primary_key=True, autoincrement=False),
    Column("identity", String(32), nullable=False),
    Column("definition", JSON, nullable=False),
)

# `content` is a `rows.TrialRow`.
trials = Table(
    "cltune_trials",
    metadata,
    Column("study", Text, primary_key=True),
    Column("revision", Integer, primary_key=True, autoincrement=False),
    Column("arm", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("content", JSON, nullable=False),
)


def stored_version(connection: Connection) -> int | None:
    if not inspect(connection).has_table(versions.name):
        return None
    version = connection.execute(versions.select()).scalar()
    if version and version > VERSION:
        raise CltuneError(
            f"it is in format {version}, from a newer cltune. This one reads up to format {VERSION}. "
            "Upgrade cltune; nothing was changed."
        )
    return version


def steps_from(version: int | None) -> list[Callable[[Connection], None]]:
    return list(filter(None, (MIGRATIONS[step] for step in range(version or VERSION, VERSION))))


def upgrade(connection: Connection) -> bool:
    """Creates or migrates the tables, and tells whether it migrated. The caller locks and commits."""
    version = stored_version(connection)
    if version == VERSION:
        return False
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would leave DDL outside the transaction
    if version is None:
        metadata.create_all(connection)
    for migrate in steps_from(version):
        migrate(connection)
    connection.execute(versions.delete())
    connection.execute(versions.insert().values(version=VERSION))
    return version is not None
