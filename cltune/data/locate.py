"""Finds files by name, whatever their letter case and punctuation."""

from pathlib import Path

from cltune.data.labels import natural_order
from cltune.errors import DataError
from cltune.options import bare

STRAY = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found")


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order, less what operating systems and editors leave behind."""
    try:
        found = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise DataError(f"cannot list {folder}: {error.strerror}.") from None
    kept = (path for path in found if not path.name.startswith(".") and path.name.lower() not in STRAY)
    return sorted(kept, key=lambda path: natural_order(path.name))


def child(folder: Path, *names: str) -> Path | None:
    """The entry with the earliest of `names`."""
    present = {bare(path.name): path for path in entries(folder)}
    return next((present[bare(name)] for name in names if bare(name) in present), None)
