"""Writes Python values as a study file has them.

Tables are inline, which `--set` needs. tomli_w would also put them last, and so reorder a search space.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cltune.config.objects import reference_to
from cltune.errors import CltuneError, OptionError


def toml_value(value: Any, key: str, code: Path) -> str:
    """key: its place, for messages. code: the folder for classes and functions that have no file."""
    if callable(value):
        try:
            value = reference_to(value, code)
        except CltuneError as error:
            raise OptionError(key, str(error)) from None
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        pairs = (
            f"{toml_value(str(name), key, code)} = {toml_value(item, f'{key}.{name}', code)}"
            for name, item in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "[" + ", ".join(toml_value(item, key, code) for item in value) + "]"
    return json.dumps("none" if value is None else value, ensure_ascii=False, default=str)
