import shutil
import tarfile
from pathlib import Path

import pytest

from floodline.feedback.examples import SCENES_FILE
from tests.feedback.site import standard_folder


@pytest.fixture
def state(tmp_path):
    """As the release left it."""
    with tarfile.open(Path(__file__).with_name("state.tar.xz")) as archive:
        archive.extractall(tmp_path / "state", filter="data")
    return tmp_path / "state"


@pytest.fixture
def with_scenes(state, tmp_path_factory):
    """The same, with the standard scenarios simulated already."""
    shutil.copy(standard_folder(tmp_path_factory) / SCENES_FILE, state)
    return state
