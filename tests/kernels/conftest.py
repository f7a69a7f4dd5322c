import shutil
from functools import cache

import pytest
import torch

from cltune.engine.devices import configured
from cltune.engine.fast.traits import CPU
from cltune.kernels import library

_compiled_for_avx2 = cache(library.compiled.__wrapped__)


@pytest.fixture(params=["AVX2", "AVX-512"])
def registers(request, monkeypatch):
    """Each build of the kernels that this CPU can run."""
    if request.param == "AVX2" and library.wide_registers():
        monkeypatch.setattr(library, "wide_registers", lambda: False)
        monkeypatch.setattr(library, "compiled", _compiled_for_avx2)
    elif request.param == "AVX-512":
        request.getfixturevalue("avx512")


@pytest.fixture
def avx512():
    if not library.wide_registers():
        pytest.skip("needs AVX-512")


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
