"""Writes Python values as a study file has them.

Tables are inline, which `--set` needs. tomli_w would also put them last, and so reorder a search space.
"""

import copy
import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from cltune.config.objects import reference_to
from cltune.config.values import is_importable, is_library, library_name
from cltune.errors import CltuneError, OptionError
from cltune.plugins.plugin import find_plugin


def toml_value(value: Any, key: str, code: Path) -> str:
    """key: its place, for messages. code: the folder for classes and functions that have no file."""
    try:
        if isinstance(value, BaseSampler | BasePruner):
            value = _reference_to_copy(value, code)
        elif callable(value):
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


def _reference_to_copy(given: BaseSampler | BasePruner, code: Path) -> str:
    """Each search gets a copy of it as it is now. No worker needs it, so its class may be in any module."""

    def name_of(part: Any) -> str | None:
        if isinstance(part, type) and is_importable(part) and not is_library(part.__module__):
            return find_plugin(reference_to(part, code), code, "search").digest
        return library_name(part)

    factory: Any = partial(copy.deepcopy, given)
    factory.__name__ = type(given).__name__
    return reference_to(factory, code, name_of)
