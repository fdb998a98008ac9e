import pytest

from tests.feedback.site import Site, standard_folder
from tests.plain_traffic import Net


@pytest.fixture(scope="session")
def standard(tmp_path_factory):
    return standard_folder(tmp_path_factory)


@pytest.fixture
def site(tmp_path, standard):
    return Site(tmp_path / "state", standard)


@pytest.fixture
def net():
    return Net()
