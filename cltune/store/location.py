"""What `--storage` stands for."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from cltune.errors import OptionError

_DATABASE = "cltune.db"


@dataclass(frozen=True)
class Location:
    """files: the folder for checkpoints and models."""

    url: URL
    files: Path

    @classmethod
    def of(cls, storage: str | Path = "storage", files: str | Path | None = None) -> "Location":
        if "://" in str(storage):
            url = _url(str(storage).strip())
        else:
            path = Path(storage).expanduser().resolve()
            is_database = path.is_file() or (
                path.suffix.lower() in (".db", ".sqlite", ".sqlite3") and not path.is_dir()
            )
            url = URL.create("sqlite", database=str(path if is_database else path / _DATABASE))
        beside = Path(url.database or "").parent if url.get_backend_name() == "sqlite" else Path("storage")
        return cls(url, Path(files or beside).expanduser().resolve())

    @property
    def sqlite_file(self) -> Path | None:
        return Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None

    def __str__(self) -> str:
        """Without any password."""
        if file := self.sqlite_file:
            return f"sqlite:///{file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file}"
        secrets = [name for name in self.url.query if "password" in name.lower()]
        return self.url.difference_update_query(secrets).render_as_string(hide_password=True)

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
        database = self.sqlite_file.name if self.sqlite_file else f"{self.url.host}/{self.url.database}"
        hashed = hashlib.sha256(f"{database}/{study}".encode()).hexdigest()[:10]
        return self.files / kind / f"{re.sub(r'[^A-Za-z0-9_-]+', '_', study)[:40]}-{hashed}"

    def model_file(self, run: str) -> Path:
        return self.files / "models" / f"{run}.model"


def _url(text: str) -> URL:
    """No message here repeats the text, which may hold a password."""
    try:
        url = make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", text, flags=re.IGNORECASE))
    except (ArgumentError, ValueError):
        raise OptionError("--storage", "is not a URL such as postgresql://user@host:5432/database.") from None
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise OptionError("--storage", "needs a file, as in sqlite:///storage/cltune.db.")
        return url.set(database=str(Path(url.database or "").expanduser().resolve()))
    if url.get_backend_name() != "postgresql":
        raise OptionError("--storage", "must be a folder, a sqlite:/// URL or a postgresql:// URL.")
    if "@" in f"{url.host}{url.database}":
        raise OptionError("--storage", "write each @ or / in a password as %40 or %2F, or use PGPASSWORD.")
    return url
