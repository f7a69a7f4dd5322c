import gc
import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Tests run side by side, where idle threads would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Every full collection of garbage walks through the objects of torch and pandas, so make them rare.
gc.set_threshold(50_000)

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared():
    """Reference material that is not part of the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "golden.json").exists():
        pytest.skip("needs the reference folder ../shared")
    return folder


@pytest.fixture(scope="session")
def golden(shared):
    return json.loads((shared / "golden.json").read_text())


@pytest.fixture(scope="session")
def fashion_root():
    folder = Path(os.environ.get("CLTUNE_TEST_FASHION", "/usr/share/datasets/fashion-mnist"))
    if not folder.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist, or its folder in CLTUNE_TEST_FASHION")
    return folder


@pytest.fixture(scope="session")
def postgres():
    from postgresql import running_server

    yield from running_server()


@pytest.fixture(autouse=True)
def no_kept_recordings():
    """One test's recording would replay what it had patched in the next."""
    if seats := sys.modules.get("cltune.engine.fast.seats"):
        seats.clear()


@pytest.fixture
def replays(monkeypatch):
    """Has an entry for each call of a traced update."""
    from cltune.engine.fast import compiled

    made = []
    monkeypatch.setattr(compiled, "_replayed", lambda module, tensors: lambda: made.append(module(*tensors)))
    return made
