"""Task-boundary states on disk. They only save time: without one, its tasks are trained again."""

import contextlib
import io
import zlib
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cltune import __version__
from cltune.spec import CORRECTIONS
from cltune.support.files import write_atomically
from cltune.support.notices import notice

# Another version's layout may differ, and a state from before a correction may be wrong.
_WRITER = f"{__version__}, {CORRECTIONS} corrections"


def to_bytes(content: dict[str, Any]) -> bytes:
    """The content as bytes, after a checksum: torch would load a damaged tensor without a word."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return zlib.crc32(buffer.getbuffer()).to_bytes(4) + buffer.getvalue()


def from_bytes(content: bytes) -> dict[str, Any] | None:
    """The content of `to_bytes`, or None if it is damaged. Runs no pickled code."""
    if len(content) <= 4 or zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
        return None
    try:
        return torch.load(io.BytesIO(content[4:]), map_location="cpu", weights_only=True)
    except Exception:  # torch reports a foreign file with many kinds of error
        return None


@dataclass(frozen=True)
class Checkpoints:
    """A folder of states. shared: those that other jobs start from. seconds: the most work left unsaved."""

    folder: Path
    shared: frozenset[str] = frozenset()
    seconds: float = 10.0

    def load(self, name: str) -> dict[str, Any] | None:
        try:
            content = self._path(name).read_bytes()
        except OSError:
            return None
        if (snapshot := from_bytes(content)) is None:
            notice(f"The checkpoint {self._path(name)} is damaged. Its tasks are trained again.")
            return None
        return snapshot if snapshot.pop("cltune", None) == _WRITER else None

    def save(self, name: str, snapshot: dict[str, Any]) -> bool:
        try:
            write_atomically(self._path(name), to_bytes(snapshot | {"cltune": _WRITER}))
        except OSError as error:
            notice(f"Cannot write checkpoints to {self.folder}: {error.strerror}. Training goes on without.")
            return False
        return True

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            self._path(name).unlink()

    def keep_only(self, names: Container[str]) -> None:
        """Removes all other files, also the half-written ones of a process that was killed."""
        for path in self.folder.glob("*"):
            if path.stem not in names:
                with contextlib.suppress(OSError):
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.pt"
