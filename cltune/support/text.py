"""Lists that are too long to print."""

from collections.abc import Sequence


def first_few(words: Sequence[str], most: int, between: str = ", ") -> str:
    shown = between.join(words[:most])
    return f"{shown}{between}and {len(words) - most:,} more" if words[most:] else shown
