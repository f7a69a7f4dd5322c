"""Opens someone's Optuna storage, in such a way that nothing can be written to it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend

from cltune.errors import CltuneError, OptionError
from cltune.store.location import Location
from cltune.support.text import first_few

_SQLITE, _JOURNAL = b"SQLite format 3\0", b'{"op_code"'
_WAL_BYTE, _WAL = 18, b"\2"
_MOST_NAMED = 50


def is_storage(file: Path) -> bool:
    return _head(file).startswith((_SQLITE, _JOURNAL))


@contextmanager
def studies_in(source: Location, names: Sequence[str]) -> Iterator[list[optuna.Study]]:
    """The studies with these names, or without any the only one."""
    try:
        storage = _opened(source)
        known = optuna.get_all_study_names(storage)
        yield [optuna.load_study(study_name=name, storage=storage) for name in _checked(names, known)]
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise CltuneError(f"cannot be read as an Optuna storage: {source.without_password(cause)}") from None


def _checked(names: Sequence[str], known: list[str]) -> Sequence[str]:
    if not known:
        raise CltuneError("holds no Optuna study.")
    held = f"It holds {first_few([repr(name) for name in known], _MOST_NAMED)}."
    if wrong := [name for name in names if name not in known]:
        raise OptionError("--study", f"there is no {wrong[0]!r}. {held}")
    if not names and known[1:]:
        raise CltuneError(f"name a study with --study NAME, or several to compare them. {held}")
    return names or known


def _opened(source: Location) -> BaseStorage:
    file = source.sqlite_file
    if file and _head(file).startswith(_JOURNAL):
        try:
            return JournalStorage(JournalFileBackend(str(file)))  # reading takes no lock
        except (ValueError, KeyError, TypeError, AssertionError) as error:
            raise CltuneError(f"is a damaged journal: {error!r}.") from None
    url = "sqlite://" if file else source.url.render_as_string(hide_password=False)
    options: dict[str, object] = (
        {"creator": lambda: _read_only(file)}
        if file
        else {"execution_options": {"postgresql_readonly": True}, "connect_args": {"connect_timeout": 10}}
    )
    options["poolclass"] = sqlalchemy.NullPool  # which leaves no connection open, also after an error
    try:
        return RDBStorage(url, options, skip_table_creation=True)
    except (ImportError, sqlalchemy.exc.NoSuchModuleError):
        raise CltuneError('needs a driver: pip install ".[postgres]" in cltune\'s folder.') from None
    except RuntimeError as error:  # tables of another version, and what to do about that
        raise CltuneError(str(error)) from None


def _read_only(file: Path) -> sqlite3.Connection:
    # Even a reader makes two files beside a database in WAL mode. Without them, nobody has it open.
    idle = _head(file)[_WAL_BYTE:].startswith(_WAL) and not Path(f"{file}-wal").exists()
    return sqlite3.connect(f"{file.as_uri()}?mode=ro&immutable={int(idle)}", timeout=60, uri=True)


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(_WAL_BYTE + 1)
