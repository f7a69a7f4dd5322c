"""Reads a study file and `--set` arguments into one flat dictionary of keys."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltune.config.toml_text import decode, parse, read_limited, refuse_decimal_commas
from cltune.errors import CltuneError, OptionError, suggest
from cltune.results.study import UNSET
from cltune.support.coercion import read_float

_DEEPEST = 9
# In a list: a quoted text, or a bare one.
_ITEM = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|[^\s,\[\]{}][^,\[\]{}]*""")
TEMPLATES = Path(__file__).parent / "templates"

Key = tuple[str, ...]


@dataclass(frozen=True)
class StudyFile:
    """values: by path, such as ("arms", "ema", "train", "ema"). An empty table has the value {}.

    set_keys: the paths that `--set` gave.
    """

    path: Path
    text: str
    overrides: tuple[str, ...]
    values: dict[Key, Any]
    set_keys: frozenset[Key]


def read_study_file(path: Path, overrides: Sequence[str] = ()) -> StudyFile:
    return parsed_study_file(path, decode(read_limited(path)), overrides)


def parsed_study_file(path: Path, text: str, overrides: Sequence[str]) -> StudyFile:
    values: dict[Key, Any] = {}
    for key, value in _flatten(parse(text), ()):
        if key in values:
            raise OptionError(".".join(key), "is given twice.")
        values[key] = value
    if not values:
        raise CltuneError("holds no settings. `cltune init` writes a starter.")
    refuse_decimal_commas(text)
    set_keys: set[Key] = set()
    for override in overrides:
        if override.startswith(UNSET):
            values = _without(_parse_key(override.removeprefix(UNSET).strip()), values)
            continue
        target, value = parse_override(override)
        _refuse_misspelt_name(target, values)
        given = dict(_flatten(value, target))
        replaced = [_is_replaced(key, old, target) for key, old in values.items()]
        place = replaced.index(True) if any(replaced) else len(values)
        kept = [item for item, gone in zip(values.items(), replaced, strict=True) if not gone]
        values = dict([*kept[:place], *given.items(), *kept[place:]])  # arms keep their order, and colours
        set_keys |= given.keys()
    return StudyFile(path, text, tuple(overrides), values, frozenset(set_keys & values.keys()))


def _without(target: Key, values: dict[Key, Any]) -> dict[Key, Any]:
    """An arm or a level that loses its last key stays, in its place."""
    if not any(key[: len(target)] == target for key in values):
        known = {".".join(key[:length]) for key in values for length in range(1, len(key) + 1)}
        raise OptionError("--unset", f"nothing sets {'.'.join(target)}. {suggest('.'.join(target), known)}")
    owner = next((target[: at + 1] for at in range(len(target) - 1) if _takes_a_name(target[:at])), None)
    kept: dict[Key, Any] = {}
    for key, value in values.items():
        if key[: len(target)] != target:
            kept[key] = value
        elif owner:
            kept[owner] = {}
    return kept


def _is_replaced(key: Key, value: Any, target: Key) -> bool:
    return key[: len(target)] == target or (target[: len(key)] == key and value != {})


def _refuse_misspelt_name(target: Key, values: Mapping[Key, Any]) -> None:
    """The setting would go to a new arm or level, and leave the intended one as it was."""
    for at in (at for at in range(len(target) - 1) if _takes_a_name(target[:at])):
        names = [key[at] for key in values if key[:at] == target[:at] and key[at:]]
        known, full = {name.lower(): name for name in names}, ".".join(target[: at + 1])
        close = difflib.get_close_matches(target[at].lower(), known, n=1, cutoff=0.75)
        if close and target[at] not in names:
            raise OptionError(
                full,
                f"there is no such {'arm' if at == 1 else 'level'}. Did you mean {known[close[0]]!r}? "
                f"To add one, give --set '{full}={{}}' first.",
            )


def _flatten(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    if len(key) > _DEEPEST:
        raise OptionError(".".join(key), "unknown key.")
    if not isinstance(value, dict) or (key and not value):
        yield key, value
        return
    for name, branch in value.items():
        yield from _flatten(branch, key + _parts(name, key))


def _parts(name: str, above: Key) -> Key:
    """Keys ignore letter case, and a quoted "a.b" is a.b. A name stays as it is."""
    if _takes_a_name(above) or len(above) > _DEEPEST:
        return (name,)
    first, dot, rest = name.partition(".")
    key: Key = (first.strip().lower(),)
    if dot and _takes_a_name(above + key):
        arm, dot, rest = rest.partition(".")
        key += (arm,)
    return key + (_parts(rest, above + key) if dot else ())


def _takes_a_name(above: Key) -> bool:
    """That of an arm, or of a level of a condition."""
    return above == ("arms",) or (len(above) == 2 and above[0] == "conditions")


def _parse_key(name: str) -> Key:
    try:
        ((key, _),) = _flatten(tomllib.loads(f"{name} = 0"), ())
    except (ValueError, RecursionError):
        key = _parts(name, ())
    return key


def parse_override(override: str) -> tuple[Key, Any]:
    found = re.fullmatch(r"""((?:"[^"]*"|'[^']*'|[^="'])+)=(.*)""", override, re.DOTALL)
    if not found:
        raise OptionError("--set", f"{override!r} is not KEY=VALUE, such as train.lr=0.01.")
    name, text = found[1].strip(), found[2].strip()
    if not text:  # as from a shell variable that is not set
        raise OptionError("--set", f"{override!r} has no value.")
    key = _parse_key(name)
    if key[-1] in ("name", "root") and text[:1] not in "\"'[":  # text, even if it looks like a number
        return key, text
    return key, _parse_value(text)


def _parse_value(text: str) -> Any:
    """As TOML, or else as text. So too a list's items, since a shell makes [er,der] of ["er","der"]."""
    value = _from_toml(text)
    if value is None and text.startswith("["):
        value = _from_toml(_ITEM.sub(lambda item: _quoted(item[0].strip()), text))
    return text if value is None else value


def _quoted(item: str) -> str:
    return json.dumps(item, ensure_ascii=False) if _from_toml(item) is None else item


def _from_toml(text: str) -> Any:
    """None unless all of the text is one value."""
    with suppress(ValueError, RecursionError):
        parsed = tomllib.loads(f"value = {text}", parse_float=read_float)
        if len(parsed) == 1 and (text[:1] in "\"'[{" or "#" not in text):
            return parsed["value"]
    return None
