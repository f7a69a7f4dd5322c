"""The types that checked options come out with, on which run keys depend."""

from pathlib import Path
from typing import Literal

import pytest

from cltune.options import Count, Fraction, NonNegative
from cltune.support.coercion import coerce, read_float


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (NonNegative, 1, 1.0),
        (NonNegative, -0.0, 0.0),
        (NonNegative, read_float("2.000"), 2.0),
        (Count, 2e3, 2000),
        (Count, "16", 16),
        (int | float, 2.0, 2),
        (float | int, 2, 2.0),
        (Count | Fraction, 0.5, 0.5),
        (list[float], [1, 2], (1.0, 2.0)),
        (bool | str, "t", "t"),
        (bool | tuple[str | int, ...] | None, 1, (1,)),
        (Count | None, False, None),
        (Literal["sgd", "adam"], "ADAM", "adam"),
        (Path, "a/b", Path("a/b")),
        (dict, [1], [1]),
    ],
)
def test_a_value_comes_out_with_the_type_that_stored_keys_have(annotation, given, expected):
    found = coerce(given, annotation, "key")
    assert (type(found), repr(found)) == (type(expected), repr(expected))
