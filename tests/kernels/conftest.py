import shutil

import pytest
import torch

from cltune.engine.devices import configured
from cltune.engine.traits import CPU
from cltune.kernels import library


@pytest.fixture(autouse=True)
def called(monkeypatch):
    """The names of the C functions that ran. Without it, torch could be compared with itself."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or not shutil.which("cc"):
        pytest.skip("needs AVX2 and a C compiler")
    names, call = set(), library.call
    monkeypatch.delenv("CLTUNE_KERNELS", raising=False)
    monkeypatch.setattr(library, "call", lambda name, *given: names.add(name) or call(name, *given))
    torch.manual_seed(0)
    with configured(CPU, "float32", threads=1):
        yield names
