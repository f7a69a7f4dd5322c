"""Tells the user of a fallback, once."""

import logging
from functools import cache


@cache
def notice(message: str) -> None:
    logging.getLogger("cltune").warning(message)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
