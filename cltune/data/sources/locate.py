"""Finds files by name, whatever their letter case and punctuation."""

import re
from pathlib import Path

from cltune.data.labels import natural_order
from cltune.errors import DataError
from cltune.options import bare

STRAY = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found")
SPLIT_WORDS = {
    "train": ("train", "training", "trainset"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "testset", "eval", "evaluation"),
}


def split_of(name: str) -> str | None:
    """Which split a name such as "Train", "seg_test" or "TestImages" stands for."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)} | set(
        re.findall("[a-z]+", name.lower())
    )
    return next((split for split, spellings in SPLIT_WORDS.items() if words & set(spellings)), None)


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
