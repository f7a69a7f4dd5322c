"""Reads TOML as people save it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from cltune.errors import CltuneError
from cltune.report.escaping import for_terminal
from cltune.support.coercion import read_float
from cltune.support.files import as_text

MAX_BYTES = 1_000_000
_STRING_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")


def refuse_decimal_commas(text: str) -> None:
    """[0,25, 1, 4] is valid TOML, with four values."""
    for number, line in enumerate(text.split("\n"), start=1):
        key, _, value = _STRING_OR_COMMENT.sub(r"\1", line).partition("=")
        found = re.search(r"[\[ ](0,\d+)", value)
        spaced = re.search(r"\d, +\d", value)
        if found and spaced and not re.search("seeds|orders|confirm", key, re.IGNORECASE):
            raise CltuneError(
                f"line {number}: {key.strip()} holds {found[1]}, which may be one number or two. "
                "Write decimals with a point, or put a space after every comma."
            )


def read_limited(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise CltuneError("there is no such file. `cltune init` writes a starter.") from None
    except OSError as error:
        raise CltuneError(f"cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise CltuneError(f"is larger than the limit for a study file, {MAX_BYTES:,} bytes.")
    return content


def decode(content: bytes) -> str:
    return re.sub(r"\r+\n?", "\n", as_text(content).strip("\ufeff\x1a"))


def parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=read_float)
    except RecursionError:
        raise CltuneError("its lists or tables are nested too deeply.") from None
    except ValueError as error:
        lines = text.rstrip().split("\n")
        place = re.search(r"at line (\d+)", str(error))
        line = lines[min(int(place[1]), len(lines)) - 1 if place else -1][:120]
        raise CltuneError(f"is not valid TOML: {error}, in `{for_terminal(line)}`.") from None
