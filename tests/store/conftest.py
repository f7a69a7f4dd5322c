import pytest
from processes import Lab, undisturbed_export


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request, tmp_path):
    """An empty one of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "storage")
    return request.getfixturevalue("postgres").empty_database()


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    return undisturbed_export(tmp_path_factory.mktemp("undisturbed"))


@pytest.fixture
def lab(tmp_path, storage, undisturbed):
    with Lab(tmp_path, storage) as lab:
        yield lab


@pytest.fixture
def sqlite_lab(tmp_path, undisturbed):
    with Lab(tmp_path) as lab:
        yield lab
