import pytest
from processes import Lab, undisturbed_export


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    return undisturbed_export(tmp_path_factory.mktemp("undisturbed"))


@pytest.fixture
def lab(tmp_path, undisturbed):
    with Lab(tmp_path) as lab:
        yield lab
