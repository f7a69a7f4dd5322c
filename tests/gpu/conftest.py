import pytest
import torch

from cltune.support.notices import notice


@pytest.fixture(scope="session")
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda:0"


@pytest.fixture(autouse=True)
def fresh_notices():
    notice.cache_clear()
