"""The files that a revision was run from: where they are now, and their stored text as files again."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from cltune.errors import CltuneError
from cltune.plugins.catalogue import MOST_SCRIPT_BYTES
from cltune.plugins.edits import edit_text
from cltune.plugins.plugin import Plugin
from cltune.plugins.source_code import read_source
from cltune.store.database import NoStorageError
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.store.rows import Origin, StudyRow


def stored_files(code: Mapping[str, Plugin]) -> dict[str, str]:
    """The text of each, by its path. A library's version, and a compiled module, are no files."""
    sources = (source for plugin in code.values() for source in plugin.sources)
    return {path: text for path, text in sources if text and "/" in _portable(path)}


def folder_now(origin: Origin, location: Location) -> Path | None:
    """Where the study file lies, if it is still beside the storage or where it was."""
    places = (location.files / origin.from_storage, Path(origin.folder))
    # Unlike Path.is_file, this does not raise for a folder that may not be entered.
    return next((p.resolve() for p in places if os.path.isfile(p / origin.file)), None)  # noqa: PTH113


def moved(path: str, origin: Origin, folder: Path) -> Path:
    """Where a path that was in the study's folder is, if that folder is now this one."""
    path, old = _portable(path), _portable(origin.folder).rstrip("/")
    return folder / path[len(old) + 1 :] if f"{path}/".startswith(f"{old}/") else Path(path)


def edits_since(origin: Origin, location: Location) -> list[str]:
    """It only reads the files, as they may be someone else's. One that is not here says nothing."""
    folder, edits = folder_now(origin, location) or Path(origin.folder), []
    for path, text in stored_files(origin.code).items():
        with suppress(OSError, ValueError, SyntaxError):
            file = moved(path, origin, folder)
            if file.is_file() and file.stat().st_size <= MOST_SCRIPT_BYTES:
                edits.append(edit_text(path, text, read_source(file)))
    return list(filter(None, edits))


def earlier_origins(location: Location, name: str) -> list[Origin]:
    """The study's own, newest first, and then the other studies'."""
    try:
        with closing(Store(location, create=False)) as store:
            studies = store.revisions()[::-1]
    except NoStorageError:
        return []
    own = [study for study in studies if study.name == name]
    if own and not any(study.origin for study in own):
        return []  # its runs are stored under the text itself, which another study's must not displace
    return [study.origin for study in (*own, *studies) if study.origin]


def write_files(study: StudyRow, out: Path) -> list[Path]:
    """The study file and then its code, placed as they were to each other. None lands outside `out`."""
    if not study.source:
        raise CltuneError("No study file is stored for this run.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CltuneError(f"--out: {out} must be a new or empty folder.")
    folder, name = (study.origin.folder, study.origin.file) if study.origin else ("", "study.toml")
    own = {name: plugin for name, plugin in study.code.items() if not plugin.module}
    given = {f"{folder}/{name}": study.source} | stored_files(own)
    # Below a root, no ".." is left. A colon would start a drive on Windows.
    texts = {posixpath.normpath("/" + _portable(p).replace(":", "").lstrip("/")): t for p, t in given.items()}
    root = posixpath.commonpath([posixpath.dirname(path) for path in texts])
    files = {out / path.removeprefix(root).lstrip("/"): text for path, text in texts.items()}
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="replace"))
    return list(files)


def _portable(path: str) -> str:
    """It may have been stored on Windows."""
    return path if path.startswith("/") else path.replace("\\", "/")
