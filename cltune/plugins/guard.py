"""Turns an error in the user's code into a message."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cltune.errors import CltuneError, OptionError
from cltune.plugins.source_code import LIBRARIES


def describe(error: BaseException) -> str:
    """One line for an error in the user's code: what it was, and the last place outside libraries."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith((*LIBRARIES, "<"))]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def guarded(key: str, call: Callable[[], Any], context: str = "") -> Any:
    """For calls before training, where an error in the user's code is bad input."""
    try:
        return call()
    except CltuneError:
        raise
    except Exception as error:
        raise OptionError(key, f"{context}it raised {describe(error)}") from error
