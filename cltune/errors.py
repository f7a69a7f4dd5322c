"""Errors that the user can put right. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable

_CHOICES_SHOWN = 30


class CltuneError(Exception):
    """Bad input, or a machine that cannot do what was asked. The message says what to do."""


class OptionError(CltuneError):
    """One setting is wrong. `key` is its full dotted name, such as "data.root"."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key = key
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}"


class DataError(OptionError):
    """The data is missing, damaged or not what it should be."""

    def __init__(self, cause: str) -> None:
        super().__init__("data.root", cause)
        self.args = (cause,)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    if close := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {choices[close[0]]!r}?"
    if not choices:
        return "There is none to choose from."
    shown = ", ".join(list(choices.values())[:_CHOICES_SHOWN])
    return f"Choose from: {shown}{', …' if len(choices) > _CHOICES_SHOWN else '.'}"
