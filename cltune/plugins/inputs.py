"""Gives runs new keys when a file has changed that their code read by itself.

Which files those are shows only in training. So they are stored with the study, and compared at each start.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path

from cltune.plugins.opened import Opened
from cltune.plugins.source_code import LIBRARIES, digest_of
from cltune.support.content import by_content

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/lib/", "/usr/share/", *LIBRARIES)
# More files than this are stored by their folders.
_MOST_LISTED = 1000


@dataclass
class Reads:
    """What the runs of some code have read. mark: stands for that in their keys, and is None at first.

    files: by path, from the study's folder if within it, a hash of the content.
    outputs: the files that a setting names, but that the code writes.
    """

    code: str
    mark: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)


class Inputs:
    """A study's. earlier: those of stored studies. edited: the files that gave its runs new keys."""

    def __init__(self, folder: Path, earlier: Callable[[], Iterable[Reads]] = tuple) -> None:
        self._folder, self._earlier = folder, cache(lambda: list(earlier()))
        self._content = cache(self._present_content)
        self._written: set[Path] = set()
        self.found: dict[str, Reads] = {}
        self.edited: list[str] = []

    def is_output(self, path: Path) -> bool:
        return any(self._name(path) in reads.outputs for reads in self._earlier())

    def mark(self, code: str | None) -> str | None:
        if code and code not in self.found:
            self.found[code] = self._matching(code)
        return self.found[code].mark if code else None

    def _matching(self, code: str) -> Reads:
        by_mark: dict[str | None, list[tuple[str, str]]] = {}
        for reads in (reads for reads in self._earlier() if reads.code == code):
            by_mark.setdefault(reads.mark, []).extend(reads.files.items())
        outputs = sorted({name for reads in self._earlier() for name in reads.outputs})
        changed = []
        for mark, files in by_mark.items():
            changed.append([name for name, content in files if self._content(name) != content])
            if not changed[-1]:
                return Reads(code, mark, dict(files), outputs)
        self.edited += changed[0] if changed else []
        now = {name: self._content(name) for names in changed for name in names}
        return Reads(code, digest_of([sorted(now.items()), len(by_mark)]) if now else None, now, outputs)

    def note(self, code: str, opened: Opened, keyed: Collection[Path], named: Collection[Path]) -> bool:
        """Adds what a job opened, and says if that is news. keyed: files that are in its key already."""
        reads, before = self.found[code], repr(self.found[code])
        paths = {kind: {_source(p) for k, p in opened if k == kind} for kind in ("read", "list", "write")}
        self._written |= paths["write"]
        written = {place for path in self._written for place in (path, *path.parents)}
        files = {path for path in paths["read"] - written - set(keyed) if self._is_input(path)}
        above = {parent for path in files if path.suffix != ".py" for parent in path.parents}
        folders = (paths["list"] & above) | (
            {p.parent for p in files} if len(files) > _MOST_LISTED else set()
        )
        folders -= {*written, self._folder, *self._folder.parents}
        for path in folders | {path for path in files if path.parent not in folders}:
            reads.files.setdefault(self._name(path), self._content(self._name(path)))
        reads.files = {name: held for name, held in reads.files.items() if self._folder / name not in written}
        reads.outputs = sorted({*reads.outputs, *map(self._name, paths["write"].intersection(named))})
        return repr(reads) != before

    def settle(self) -> None:
        """Runs from before and after an edit in mid-study share a mark, which must never serve again."""
        for reads in self.found.values():
            for name, content in reads.files.items():
                reads.files[name] = content if self._present_content(name) == content else "edited meanwhile"

    def _is_input(self, path: Path) -> bool:
        """Hidden folders hold caches, and hidden files elsewhere the settings of other tools."""
        within = path.is_relative_to(self._folder)
        parts = path.parent.relative_to(self._folder).parts if within else path.parts
        system = not within and str(path).startswith(_SYSTEM)
        return path.is_file() and not system and not any(part.startswith(".") for part in parts)

    def _name(self, path: Path) -> str:
        return (path.relative_to(self._folder) if path.is_relative_to(self._folder) else path).as_posix()

    def _present_content(self, name: str) -> str:
        with suppress(OSError):
            if (path := self._folder / name).is_dir():
                inside = (each for each in sorted(path.iterdir()) if not each.name.startswith((".", "__")))
                return digest_of([(each.name, each.is_file() and by_content(each)) for each in inside])
            if path.is_file():
                return by_content(path)
        return "gone"


def _source(path: str) -> Path:
    """Python reads a module's compiled form, which follows from its source."""
    with suppress(ValueError):
        path = source_from_cache(path) if path.endswith(".pyc") else path
    return Path(path).parent.resolve() / Path(path).name
