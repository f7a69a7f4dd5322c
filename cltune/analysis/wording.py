"""Plain words for keys, values and scores. Each output format escapes them itself."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from cltune.records import MINIMISED

Level = float | str
ABSENT = "–"

_SCORE_NAMES = {
    "forgetting": "forgetting",
    "step_wca": "per-step WCA",
    "stability_gap": "stability gap",
    "seconds": "seconds",
    "steps": "updates",
}


def level(value: Any) -> Level:
    """A setting as something to group and sort by: 1 and 1.0 are one level, and an unset key is one too."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if isinstance(value, list | tuple):
        return "[" + ", ".join(f'"{item}"' if isinstance(item, str) else str(item) for item in value) + "]"
    if pd.isna(value):
        return "none"
    return float(value) if isinstance(value, Real) else str(value)


def in_order(levels: Iterable[Level]) -> list[Level]:
    """The distinct levels: words as they came, then numbers ascending."""
    distinct = list(dict.fromkeys(levels))
    words: list[Level] = [value for value in distinct if isinstance(value, str)]
    return words + sorted(value for value in distinct if not isinstance(value, str))


def is_weight(key: str) -> bool:
    return key.startswith("lambda.")


def key_name(key: str) -> str:
    return f"λ {key.removeprefix('lambda.')}" if is_weight(key) else key


def value_text(value: Level) -> str:
    if isinstance(value, str):
        return value
    # A value that the user wrote is given in full, and a sampled one to four digits.
    return f"{value:.8g}" if float(f"{value:.8g}") == value else f"{value:.4g}"


def setting_text(setting: Mapping[str, Level]) -> str:
    return ", ".join(f"{key_name(key)} = {value_text(value)}" for key, value in setting.items())


def score_name(score: str) -> str:
    score = score.removeprefix("val_")
    return _SCORE_NAMES.get(score, score.upper())


def split_name(score: str) -> str:
    """The name with the data that it is measured on, such as "test FAA"."""
    return f"{'validation' if score.startswith('val_') else 'test'} {score_name(score)}"


def direction(score: str) -> int:
    """The sign that makes more of `score` better."""
    return -1 if score.removeprefix("val_") in MINIMISED else 1


def number(value: float, form: str = ".2f") -> str:
    return format(value, form) if math.isfinite(value) else ABSENT


def mean_and_sd(values: pd.Series) -> str:
    if values.count() < 2:
        return number(values.mean())
    return f"{values.mean():.2f} ± {values.std():.2f}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last
