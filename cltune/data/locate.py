"""Finds files by name, whatever their letter case and punctuation."""

import re
from pathlib import Path

from cltune.data.labels import natural_order
from cltune.errors import OptionError

STRAY = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found")


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order, less what operating systems and editors leave behind."""
    try:
        found = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise OptionError("data.root", f"cannot list {folder}: {error.strerror}.") from None
    kept = (path for path in found if not path.name.startswith(".") and path.name.lower() not in STRAY)
    return sorted(kept, key=lambda path: natural_order(path.name))


def child(folder: Path, *names: str) -> Path | None:
    """The entry with the earliest of `names`. "Fashion_MNIST" answers to "fashion-mnist"."""
    present = {_plain(path.name): path for path in entries(folder)}
    return next((present[_plain(name)] for name in names if _plain(name) in present), None)


def _plain(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())
