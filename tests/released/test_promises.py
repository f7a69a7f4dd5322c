"""Every name, argument, flag, key, default, message, column and run key of a release still holds."""

import json
import runpy
from importlib import import_module
from pathlib import Path

import pytest

from cltune.moved import MOVED
from cltune.results.study import LATE_DEFAULTS

HERE = Path(__file__).parent
# These gave a wrong result: CLS-ER barely beat fine-tuning.
CORRECTED = {f"/defaults/method cls-er/{option}" for option in ("plastic", "stable", "decay")}
# These were None, which stood for the value that they have now.
SPELT_OUT = {key.partition(".")[2] for key in LATE_DEFAULTS}


def broken(released, today, where=""):
    """Later releases may add entries, and may add arguments after the released ones."""
    if isinstance(released, dict) and isinstance(today, dict):
        return [
            fault
            for key, part in released.items()
            for fault in broken(part, today.get(key), f"{where}/{key}")
        ]
    if isinstance(released, list) and isinstance(today, list):
        today = today[: len(released)] if where.startswith("/names") else [v for v in today if v in released]
    if released == "None" and where.rpartition("/")[2] in SPELT_OUT:
        return []
    return [] if today == released or where in CORRECTED else [f"{where}: was {released}, is {today}"]


@pytest.fixture(scope="module")
def today():
    return runpy.run_path(str(HERE / "recording.py"))["recording"]()


@pytest.mark.parametrize("release", sorted(HERE.glob("*.json")), ids=lambda path: path.stem)
def test_what_was_released_still_holds(release, today):
    assert broken(json.loads(release.read_text(encoding="utf-8")), today) == []


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_module_is_the_same_under_its_released_path(old):
    assert import_module(old) is import_module(MOVED[old])
