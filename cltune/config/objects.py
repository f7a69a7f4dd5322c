"""Makes a plug-in file of a class or function that has none, such as one from a notebook."""

import base64
import functools
import hashlib
import io
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from cltune.config.live_modules import check_against_file
from cltune.config.values import described, is_cached, is_importable, is_library, library_name
from cltune.errors import CltuneError
from cltune.support.files import write_atomically

MOST_BYTES = 100_000_000
_FILE = """\
import base64
import pickle

{name} = pickle.loads(base64.b64decode("{payload}"))
"""


def reference_to(
    thing: Callable[..., Any], folder: Path, name_of: Callable[[Any], str | None] = library_name
) -> str:
    """The "FILE.py:NAME" that stands for it. What has no file gets one in `folder`, named by its content."""
    name = getattr(thing, "__name__", "")
    home = sys.modules.get(getattr(thing, "__module__", None) or "")
    if home and home.__name__ != "__main__" and getattr(home, name, None) is thing:
        check_against_file(home, name)
        lone = getattr(home, "__file__", None) and not home.__package__ and not is_library(home.__name__)
        return f"{home.__file__ if lone else home.__name__}:{name}"
    name = name if name.isidentifier() and name not in ("base64", "pickle") else "given"
    hashed = hashlib.sha256(str(sys.version_info[:2]).encode())  # compiled code belongs to one Python
    try:
        for part in described(thing, {}, name_of):
            hashed.update(part if isinstance(part, bytes) else f"{part}\0".encode())
        path = folder.resolve() / f"{name}_{hashed.hexdigest()[:16]}.py"
        # The first text stands, since two pickles of one object need not be equal.
        if not path.exists():
            write_atomically(path, _FILE.format(name=name, payload=_pickled(thing)).encode())
    except CltuneError:
        raise
    except Exception as error:
        raise CltuneError(
            f"{name} uses something that cannot be stored or sent to a worker: {error}"
        ) from None
    return f"{path}:{name}"


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """Without its tracking number, a class is loaded as a copy, and not over the user's own."""
        if is_cached(obj) and not is_importable(obj):  # pickle would send only its name
            return functools.cache, (obj.__wrapped__,)
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and isinstance(reduced, tuple):
            given = (
                None if isinstance(a, str) and re.fullmatch("[0-9a-f]{32}", a) else a for a in reduced[1]
            )
            return (reduced[0], tuple(given), *reduced[2:])
        return reduced


def _pickled(thing: object) -> str:
    _Pickler(file := io.BytesIO()).dump(thing)
    if file.tell() > MOST_BYTES:
        raise CltuneError(
            f"it uses over {MOST_BYTES // 10**6} MB of variables. Save large arrays to a file, and load that."
        )
    return base64.b64encode(file.getvalue()).decode()
