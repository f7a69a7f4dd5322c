"""What `--storage` stands for."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from cltune.errors import OptionError

_DATABASE = "cltune.db"
# Also a mistyped URL, which would otherwise become a folder with a password in its name.
_MEANT_AS_URL = re.compile(r"://|^\s*(postgres(ql)?|sqlite)(\+\w+)?:|password\s*=", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """files: the folder for checkpoints and models."""

    url: URL
    files: Path

    @classmethod
    def of(cls, storage: str | Path = "storage", files: str | Path | None = None) -> "Location":
        if _MEANT_AS_URL.search(str(storage)):
            url = _url(str(storage).strip())
        else:
            path = _absolute(storage, "--storage")
            is_database = path.is_file() or (
                path.suffix.lower() in (".db", ".sqlite", ".sqlite3") and not path.is_dir()
            )
            url = _sqlite_url(path if is_database else path / _DATABASE)
        beside = Path(url.database or "").parent if url.get_backend_name() == "sqlite" else Path("storage")
        return cls(url, _absolute(files or beside, "--files"))

    @property
    def sqlite_file(self) -> Path | None:
        return Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None

    def __str__(self) -> str:
        """A URL that optuna-dashboard takes. It has no password, so PGPASSWORD or ~/.pgpass applies."""
        if file := self.sqlite_file:
            path = str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
            return str(self.url.set(database=path)) if {"?", "%"} & set(path) else f"sqlite:///{path}"
        secrets = [name for name in self.url.query if "password" in name.lower()]
        return str(self.url.difference_update_query(secrets)._replace(password=None))

    __repr__ = __str__

    def without_password(self, text: str) -> str:
        secrets = [
            self.url.password,
            *(v for name, v in self.url.query.items() if "password" in name.lower()),
        ]
        for secret in secrets:
            text = text.replace(str(secret), "***") if secret else text
        return text

    def folder(self, kind: str, study: str) -> Path:
        """Several databases may use one folder, and a study's name may hold any character."""
        url = self.url
        database = self.sqlite_file.name if self.sqlite_file else f"{url.host}:{url.port}/{url.database}"
        hashed = hashlib.sha256(f"{database}/{study}".encode()).hexdigest()[:10]
        return self.files / kind / f"{plain_name(study)}-{hashed}"

    def progress_file(self, study: str) -> Path:
        return self.folder("running", study).with_suffix(".txt")

    def log_file(self, run: str) -> Path:
        return self.files / "logs" / f"{run}.log"

    def model_file(self, run: str) -> Path:
        return self.files / "models" / f"{run}.model"


def plain_name(study: str) -> str:
    """For a file."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", study)[:40]


def _url(text: str) -> URL:
    """No message here repeats the text, which may hold a password."""
    try:
        url = make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", text, flags=re.IGNORECASE))
    except (ArgumentError, ValueError):
        raise OptionError("--storage", "is not a URL such as postgresql://user@host:5432/database.") from None
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise OptionError("--storage", "needs a file, as in sqlite:///storage/cltune.db.")
        if "?" in text or url.host or url.username:
            raise OptionError("--storage", "takes only a path after sqlite:///. A plain path will do too.")
        return _sqlite_url(_absolute(url.database or "", "--storage"))
    if url.get_backend_name() != "postgresql":
        raise OptionError("--storage", "must be a folder, a sqlite:/// URL or a postgresql:// URL.")
    if re.search(r"(@|password=).*@", text):  # the rest of the password would be shown as the host
        raise OptionError("--storage", "write each @ in a name or password as %40, or use PGPASSWORD.")
    return url


def _sqlite_url(file: Path) -> URL:
    url = URL.create("sqlite", database=str(file))
    try:
        survives = make_url(str(url)) == url  # Optuna takes it as text, and must open the same file
    except UnicodeError:
        survives = False
    if not survives:
        raise OptionError("--storage", f"{str(file)!r} cannot be written as a URL. Choose a plainer name.")
    return url


def _absolute(path: str | Path, option: str) -> Path:
    try:
        return Path(path).expanduser().resolve()
    except (RuntimeError, ValueError) as error:  # an unknown ~user, a loop of links, a null byte
        raise OptionError(option, f"{str(path)!r} is not a usable path: {error}") from None
