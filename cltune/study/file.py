"""Reads a study file and `--set` arguments into one flat dictionary of keys."""

import codecs
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltune.errors import CltuneError, OptionError

MAX_BYTES = 1_000_000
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
    text = _decode(_read(path))
    values: dict[Key, Any] = {}
    for key, value in _flatten(_parse(text), ()):
        if key in values:
            raise OptionError(".".join(key), "is given twice.")
        values[key] = value
    set_keys: set[Key] = set()
    for override in overrides:
        target, value = _parse_override(override)
        given = dict(_flatten(value, target))
        replaced = [
            key for key in values if key[: len(target)] == target or _is_value_above(key, target, values)
        ]
        place = min((list(values).index(key) for key in replaced), default=len(values))
        kept = [(key, old) for key, old in values.items() if key not in replaced]
        values = dict([*kept[:place], *given.items(), *kept[place:]])  # arms keep their order, and colours
        set_keys |= given.keys()
    return StudyFile(path, text, tuple(overrides), values, frozenset(set_keys))


def _is_value_above(key: Key, target: Key, values: Mapping[Key, Any]) -> bool:
    return target[: len(key)] == key and values[key] != {}


def _read(path: Path) -> bytes:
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


def _decode(content: bytes) -> str:
    encoding = "utf-8-sig"
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif 0 in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    text = content.decode(encoding, errors="replace").lstrip("\ufeff").rstrip("\x1a")
    text = re.sub(r"\r+\n?", "\n", text)
    # Another encoding does no harm in a comment. Anywhere else it would change a name or a path.
    for number, line in enumerate(text.split("\n"), start=1):
        if "\ufffd" in re.sub(r"""("[^"]*"|'[^']*')|#.*""", r"\1", line):
            raise CltuneError(f"line {number} is not UTF-8 or UTF-16 text. Save the file as UTF-8.")
    return text


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise CltuneError("its lists or tables are nested too deeply.") from None
    except ValueError as error:
        lines = text.rstrip().split("\n")
        place = re.search(r"at line (\d+)", str(error))
        line = lines[min(int(place[1]), len(lines)) - 1 if place else -1].strip()[:120]
        raise CltuneError(f"is not valid TOML: {error}, in `{line}`.{_hint(line)}") from None


def _hint(line: str) -> str:
    hints = {
        r"=\s*[-+]?\d+,\d": "Write decimals with a point, and lists in [brackets].",
        r"[“”‘’]": "Use straight quotes.",
        r"[\u00a0\u200b]": "It holds an invisible or non-breaking space. Type the spaces again.",
        r'"[^"]*\\': "Put Windows paths in 'single quotes'.",
        r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
        r"[=\[,]\s*\.\d": "Write a 0 before the decimal point.",
        r"=\s*[A-Za-z~/]": "Put text in quotes.",
    }
    return next((f" {hint}" for pattern, hint in hints.items() if re.search(pattern, line)), "")


def _flatten(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    if len(key) > 8:
        raise OptionError(".".join(key), "unknown key.")
    if not isinstance(value, dict) or (key and not value):
        yield key, value
        return
    for name, branch in value.items():
        yield from _flatten(branch, key + _parts(name, key))


def _parts(name: str, above: Key) -> Key:
    """Keys ignore letter case, and a quoted "a.b" is a.b. An arm's name stays as it is."""
    if above == ("arms",):
        return (name,)
    first, dot, rest = name.partition(".")
    key: Key = (first.strip().lower(),)
    if dot and above + key == ("arms",):
        arm, dot, rest = rest.partition(".")
        key += (arm,)
    return key + (_parts(rest, above + key) if dot else ())


def _parse_override(override: str) -> tuple[Key, Any]:
    found = re.fullmatch(r"""((?:"[^"]*"|'[^']*'|[^="'])+)=(.*)""", override, re.DOTALL)
    if not found:
        raise OptionError("--set", f"{override!r} is not KEY=VALUE, such as train.lr=0.01.")
    name, text = found[1].strip(), found[2].strip()
    try:
        ((key, _),) = _flatten(tomllib.loads(f"{name} = 0"), ())
    except ValueError:
        key = _parts(name, ())
    if key[-1] in ("name", "root") and text[:1] not in "\"'[":  # text, even if it looks like a number
        return key, text
    return key, _parse_value(text)


def _parse_value(text: str) -> Any:
    """As TOML, or else as text: a shell takes the quotes off, inside a list too."""
    quoted = re.sub(r"(?<=[\[,])\s*([^\s\[\],\"']+)\s*(?=[\],])", _quote_word, text)
    for attempt in (text, quoted):
        try:
            parsed = tomllib.loads(f"value = {attempt}")
        except (ValueError, RecursionError):
            continue
        if len(parsed) == 1 and (text[:1] in "\"'[{" or "#" not in text):
            return parsed["value"]
    return text


def _quote_word(word: re.Match[str]) -> str:
    return word[1] if re.fullmatch(r"[-+]?\d[\d.e+-]*|true|false", word[1]) else f"'{word[1]}'"
