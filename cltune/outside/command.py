"""The placeholders of `trainer.command`."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cltune.orders import class_order

# cltune fills these in. `classes` takes the number of classes, as in {classes:10}.
OWN = ("seed", "order", "classes", "result", "python", "device")
# Doubled braces stand for braces. Others that hold no plain name, as in JSON, are left alone.
_PLACEHOLDER = re.compile(r"\{(\{[\w:-]+\})\}|\{([A-Za-z_][\w-]*)(?::([^{}\s]*))?\}")


def placeholders(command: Sequence[str]) -> list[tuple[str, str]]:
    """Each placeholder's name in lower case, and what follows its colon."""
    return [(name.lower(), more) for part in command for _, name, more in _PLACEHOLDER.findall(part) if name]


def filled(command: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """The command with values in its placeholders. Unknown names stay as they are.

    An option that is a list, and is a whole argument, becomes several.
    """

    def text(found: re.Match[str]) -> str:
        name = (found[2] or "").lower()
        if name == "classes" and "order" in values:
            return ",".join(map(str, class_order(values["order"], int(found[3]))))
        if name not in values:
            return found[1] or found[0]
        return (
            json.dumps(values[name])
            if name == "order" and isinstance(values[name], tuple)
            else _text(values[name])
        )

    arguments = []
    for part in command:
        whole = _PLACEHOLDER.fullmatch(part)
        name = (whole[2] or "").lower() if whole else ""
        listed = name != "order" and isinstance(values.get(name), tuple)
        arguments += list(map(_text, values[name])) if listed else [_PLACEHOLDER.sub(text, part)]
    return arguments


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
