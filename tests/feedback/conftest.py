import pytest

from floodline.api.standard_scenes import standard_scenes
from tests.feedback.site import Site
from tests.plain_traffic import Net


@pytest.fixture(scope="session")
def standard(tmp_path_factory):
    standard_scenes(folder := tmp_path_factory.mktemp("standard"), lambda progress: None)
    return folder


@pytest.fixture
def site(tmp_path, standard):
    return Site(tmp_path / "state", standard)


@pytest.fixture
def net():
    return Net()
